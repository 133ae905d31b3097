//! What an object's machine code says about its sleds.

mod x86_64;

pub(crate) use x86_64::*;
