//! For code that runs inside the program: the ways to use the system that leave no trace there.

pub use crate::arch::PAGE;
pub use crate::sys::identity::{as_it_was_named, setting};
pub use crate::sys::{
    Descriptor, FileId, ProgramState, SignalsBlocked, Unobserved, call, clock, is_foreign_libc,
    loaded, mapping, pid, raw, symbol, thread_is_gone, tid, wait, warn, without_io_signals,
};
