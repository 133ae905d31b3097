//! Reads files by position. Nothing here knows what a log is.
//!
//! No file is mapped: if another program truncated it, the next access would raise SIGBUS.

pub(crate) mod elf;
mod input;

pub(crate) use input::Input;
