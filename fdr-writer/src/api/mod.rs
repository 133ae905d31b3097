//! What a Rust program calls. Each function is a request to the host, so this layer keeps no state.

pub mod control;
pub mod options;
pub mod recorder;
pub mod snapshot;
