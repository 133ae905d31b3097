//! Changes code under running threads, and adds code of our own within its reach.
//!
//! This is Linux's part in it: protection, addresses, the other cores and the unwinder. What the bytes mean
//! is not known here. The caller holds the host's lock, and what does not allocate is signal-safe.

mod cores;
pub mod near;
mod pages;
pub mod pause;
mod signal_frames;
mod tasks;
mod tracer;
pub mod trampolines;
pub mod unwind;

pub use self::pages::{Text, may_hold};
