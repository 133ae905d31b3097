//! Drives compilers and cargo so that every function gets a sled.

pub mod arch;
pub mod cargo;
pub mod cc;
