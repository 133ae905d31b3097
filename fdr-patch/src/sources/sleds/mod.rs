//! XRay's sleds as a kind of site.

pub mod handover;
mod object;
mod patcher;
mod stubs;

pub use self::object::{ReloadCheck, Sleds};
