//! What a Rust program calls.

pub mod control;
pub mod options;
pub mod recorder;
pub mod snapshot;
