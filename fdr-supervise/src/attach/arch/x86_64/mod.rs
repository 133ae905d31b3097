//! x86-64.

pub mod calls;
pub mod frame;
mod registers;

pub use self::registers::{RED_ZONE, Registers, Unwinding};
