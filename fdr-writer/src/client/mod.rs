//! Defers to the copy of this crate that records.

#[cfg(recorder)]
pub mod constructor;
pub mod host;
