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
mod client;
mod config;
mod error;
mod instrument;

#[cfg(recorder)]
#[path = "arch/x86_64/mod.rs"]
mod arch;
#[cfg(recorder)]
mod host;
#[cfg(recorder)]
mod log;
#[cfg(recorder)]
mod output;
#[cfg(recorder)]
mod outside;
#[cfg(recorder)]
mod session;
#[cfg(recorder)]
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
#[doc = include_str!("instrument/instrument.md")]
#[doc(inline)]
pub use instrument::instrument;

#[cfg(all(recorder, feature = "instrument"))]
#[doc(hidden)]
pub use instrument::expansion as __private;

/// For `fdr-patch` and the `fdr` command, which depend on this exact version. No part of the API.
#[cfg(recorder)]
#[doc(hidden)]
pub mod __internal {
    pub use crate::abi::{Bytes, Call, Runtime};
    pub use crate::arch::{
        Trampolines, call_hook, call_preserving, entry_hook, exit_hook, general, use_static_tls,
    };
    pub use crate::client::host::{get as runtime, is_host};
    pub use crate::host::lock::{
        give_up, notice_in_tree, rescan, set_loader, start_from_environment, unloading,
        with_sources,
    };
    pub use crate::log::functions::{FunctionInfo, ObjectFile};
    pub use crate::output::collector::Collector;
    pub use crate::output::inherit::{VARIABLE, pass_on};
    pub use crate::outside::{LiveLog, Supervisor, wait_until_complete};
    pub use crate::session::record::{divert, slow};
    pub use crate::session::sharing::share_tls;
    pub use crate::session::sources::{Source, Sources};
    pub use crate::session::{RUNTIME, word};
    pub use crate::sys::{identity::trusted_variable, loaded, mapping::Mapping, sys};

    /// Turns the function at an address on or off.
    pub fn switch_at(address: usize, on: bool) -> Result<(), crate::Error> {
        crate::abi::ask(crate::abi::Request::SwitchAt(address, on)).map(drop)
    }

    /// A timestamp as the C API has it.
    pub fn timestamp(ticks: u64) -> crate::Timestamp {
        crate::Timestamp(ticks)
    }
}
