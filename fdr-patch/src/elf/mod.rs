//! Reads ELF files. Addresses here are the file's own, and nothing here knows an instruction.

pub mod contents;
#[cfg(libfdr)]
pub mod debug_entry;
pub mod sleds;
pub mod symbols;
pub mod unwinding;

mod file;

pub use self::file::{Elf, Error, has_text_relocations, is_go, is_static};
