//! What fdr's other crates use of this one. They depend on this exact version, and none of it is part of
//! the API.

pub mod events;
pub mod live_log;
pub mod sources;
pub mod system;

/// The machine code that patched sites call.
pub use crate::arch::for_patcher as machine_code;
