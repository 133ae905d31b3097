//! Being the copy of this crate that records: it owns the sources and the sessions of the process.
//!
//! One [lock](self::lock) guards both. Other copies, and this one's own API, reach the host through
//! [`RUNTIME`]; libfdr, which is always its own host or idle, also through [`loader`]. Whatever writes a log
//! does so without the lock, so that a slow disk holds up no `fork`.

pub mod attached;
mod callsites;
mod closing;
mod handles;
pub mod lifetime;
pub mod loader;
mod lock;
mod macro_functions;
pub mod offer;
mod reclaim;
mod requests;
mod service_thread;
mod start;
mod ticker_thread;
mod unloading;

pub use self::requests::{RUNTIME, TASK_RUNTIME};
