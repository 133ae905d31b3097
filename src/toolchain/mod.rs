//! Drives compilers and cargo so that every function gets a sled.
//!
//! The user's arguments are never changed; ours go beside them. Nothing here reads a log.

mod arch;
pub mod cargo;
pub mod cc;
