//! The side of a recording that runs outside the recorded program: starting it or attaching to it, serving
//! its log, and reaching a live log from another process.
//!
//! It is a part of the `fdr` command, which depends on this exact version. It has no stable API.

#![cfg(recorder)]

mod attach;
mod collector;
mod filters;
mod launch;
mod live;
mod process;
mod run;
mod serving;
mod supervisor;
mod ticking;
mod truncation;
mod watch;

pub use attach::{Attaching, attach};
pub use collector::CollectedLog;
pub use live::{LiveLog, wait_until_complete};
pub use run::record;
