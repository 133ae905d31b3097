//! Defers to the copy of this crate that records, which may be this one. See [`abi`](crate::abi).
//!
//! All that is above goes through here, and so works the same whichever copy is the host.

#[cfg(recorder)]
pub mod constructor;
#[cfg(recorder)]
pub mod panics;
mod runtime;
#[cfg(all(recorder, feature = "instrument"))]
pub mod self_timed;

pub use self::runtime::{ask, has_status, runtime};
#[cfg(recorder)]
pub use self::runtime::{is_host, task_runtime};
