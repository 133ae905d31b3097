//! Being the copy that records.

pub mod lifetime;
pub mod lock;
mod macro_functions;
mod reclaim;
pub mod requests;
