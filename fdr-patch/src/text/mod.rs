//! Changes code under running threads, and adds code of our own within its reach.
//!
//! This is Linux's part in it: protection, addresses, the other cores and the unwinder. What the bytes mean
//! is not known here. The caller holds the host's lock, and what does not allocate is signal-safe.

mod cores;
mod landing;
pub mod near;
pub mod outside;
mod pages;
pub mod pause;
mod tasks;
mod tracer;
pub mod trampolines;
pub mod unwind;

pub use self::pages::{Fingerprint, Text, is_loaded, may_hold, store_word};
