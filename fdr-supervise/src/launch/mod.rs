//! Starts a program so that it cannot tell `fdr record` from its usual parent. It knows nothing of the log
//! but its path.

mod child;
mod exec;
pub mod leaving;
pub mod program;
mod signals;
mod witness;

pub use self::child::Child;
