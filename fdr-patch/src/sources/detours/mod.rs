//! Detours as a kind of site: for objects that were built without any instrumentation.
//!
//! A function that is off has its own bytes. One that is on has a jump to a stub at its entry and at each of
//! its exits. Stubs stay for as long as their object, since a thread may be in one at any time.

mod cache;
mod object;
mod patcher;
mod stubs;

pub use self::cache::plan_ahead;
pub use self::object::{Detours, obstacle};
