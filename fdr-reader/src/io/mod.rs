//! Reads files by position. Nothing here knows what a log is.
//!
//! No file is mapped: if another program truncated it, the next access would raise SIGBUS.

pub(crate) mod elf;
mod input;
mod whole;

pub(crate) use input::Input;
pub(crate) use whole::read_whole;
