//! Records function calls into an fdr log.
//!
//! Mark functions with `#[instrument]` and run the program under `fdr record`, or with `FDR_OPTIONS`
//! set. A program that wants to decide for itself starts a [`Recorder`]. Either way it can [`dump`]
//! the log, take a [`Snapshot`], and [`enable`] or [`disable`] functions while it runs.
//!
//! The recorder runs on x86-64 Linux. On other targets this crate builds, records nothing, and its
//! functions that can fail give [`ErrorKind::Unsupported`].

mod abi;
mod config;
mod control;
mod error;
mod marked;
mod options;
mod recorder;
mod runtime;
mod snapshot;

#[cfg(recorder)]
#[path = "arch/x86_64.rs"]
mod arch;
#[cfg(recorder)]
mod log;
#[cfg(recorder)]
mod os;
#[cfg(recorder)]
mod outside;
#[cfg(recorder)]
mod process;
#[cfg(recorder)]
mod service;
#[cfg(recorder)]
mod sink;
#[cfg(recorder)]
mod site;

pub use control::{
    clear, disable, dump, enable, event, is_continuous, is_recording, path, reset, set_output,
    set_thread_name, typed_event,
};
pub use error::{Error, ErrorKind};
pub use fdr_core::header::Mode;
#[doc = include_str!("marked/instrument.md")]
#[doc(inline)]
pub use marked::instrument;
pub use options::Options;
pub use recorder::{Finalized, Recorder};
pub use snapshot::{Snapshot, Timestamp};

#[cfg(all(recorder, feature = "instrument"))]
#[doc(hidden)]
pub use marked::expansion as __private;

/// For `fdr-patch` and the `fdr` command, which depend on this exact version. No part of the API.
#[cfg(recorder)]
#[doc(hidden)]
pub mod __internal {
    pub use crate::abi::{Bytes, Call, Runtime};
    pub use crate::arch::{
        Trampolines, call_hook, call_preserving, entry_hook, exit_hook, general, use_static_tls,
    };
    pub use crate::log::functions::{FunctionInfo, ObjectFile};
    pub use crate::os::{identity::trusted_variable, loaded, mapping::Mapping, sys};
    pub use crate::outside::{LiveLog, Supervisor, wait_until_complete};
    pub use crate::process::call::{divert, slow};
    pub use crate::process::host::{
        give_up, notice_in_tree, rescan, set_loader, start_from_environment, unloading,
        with_sources,
    };
    pub use crate::process::sharing::share_tls;
    pub use crate::process::sources::{Source, Sources};
    pub use crate::process::{RUNTIME, word};
    pub use crate::runtime::{get as runtime, is_host};
    pub use crate::sink::collector::Collector;
    pub use crate::sink::ticket::{VARIABLE, pass_on};

    /// Turns the function at an address on or off.
    pub fn switch_at(address: usize, on: bool) -> Result<(), crate::Error> {
        crate::abi::ask(crate::abi::Request::SwitchAt(address, on)).map(drop)
    }

    /// A timestamp as the C API has it.
    pub fn timestamp(ticks: u64) -> crate::Timestamp {
        crate::Timestamp(ticks)
    }
}
