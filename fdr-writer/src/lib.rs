//! Records function calls into an fdr log.
//!
//! Mark functions with `#[instrument]` and run the program under `fdr record`, or with `FDR_OPTIONS`
//! set. A program that wants to decide for itself starts a [`Recorder`]. Either way it can [`dump`]
//! the log, take a [`Snapshot`], and [`enable`] or [`disable`] functions while it runs.
//!
//! The recorder runs on x86-64 Linux. On other targets this crate builds, records nothing, and its
//! functions that can fail give [`ErrorKind::Unsupported`].

mod abi;
mod api;
#[cfg(recorder)]
mod append;
#[cfg(recorder)]
mod arch;
mod client;
#[allow(missing_docs, reason = "only `interface` makes any of it public")]
mod config;
mod error;
#[cfg(recorder)]
mod host;
mod instrument;
#[cfg(recorder)]
#[doc(hidden)]
pub mod interface;
#[cfg(recorder)]
#[allow(missing_docs, reason = "only `interface` makes any of it public")]
mod log;
#[cfg(recorder)]
#[allow(missing_docs, reason = "only `interface` makes any of it public")]
mod output;
#[cfg(recorder)]
mod session;
#[cfg(recorder)]
#[allow(missing_docs, reason = "only `interface` makes any of it public")]
mod sys;

pub use api::control::{
    clear, disable, dump, enable, event, is_continuous, is_recording, path, reset, set_output,
    set_thread_name, typed_event,
};
pub use api::options::Options;
pub use api::recorder::{Finalized, Recorder};
pub use api::snapshot::{Snapshot, Timestamp};
pub use error::{Error, ErrorKind};
pub use fdr_core::header::Mode;
#[cfg(all(recorder, feature = "instrument"))]
#[doc(hidden)]
pub use instrument::expansion as __private;
#[doc = include_str!("instrument/instrument.md")]
#[doc(inline)]
pub use instrument::instrument;
pub use instrument::linked::{Linked, linked};
#[cfg(recorder)]
#[doc(hidden)]
pub use instrument::spans as __spans;
