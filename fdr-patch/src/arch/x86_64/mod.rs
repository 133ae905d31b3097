//! x86-64 code, as it lies in a file. Addresses here are the file's own, and nothing here changes code.

mod code;
mod entry;
pub mod plan;
#[cfg(feature = "runtime")]
pub mod reach;

/// The length of an entry, exit or tail sled.
pub const SLED_LEN: usize = 11;
