//! Patches sleds and makes detours at run time, and is the source of libfdr.
//!
//! Programs do not depend on this crate. They run with `libfdr.so` preloaded, as `fdr record`
//! arranges, or link it and include `fdr.h`. The `fdr` command builds and ships both.
//!
//! As a Rust library it offers only [`inspect`], which says what is instrumented in a file.

// Without libfdr, only a part of what these three offer is used.
#[cfg_attr(not(libfdr), allow(dead_code))]
mod analysis;
#[cfg_attr(not(libfdr), allow(dead_code))]
mod arch;
#[cfg_attr(not(libfdr), allow(dead_code))]
mod elf;
mod inspect;
#[cfg(recorder)]
#[doc(hidden)]
pub mod signal_frames;

#[cfg(libfdr)]
mod agent;
#[cfg(libfdr)]
mod capi;
#[cfg(libfdr)]
mod environment;
#[cfg(libfdr)]
mod heap;
#[cfg(libfdr)]
mod image;
#[cfg(libfdr)]
mod loader;
#[cfg(libfdr)]
mod setup;
#[cfg(libfdr)]
mod sources;
#[cfg(libfdr)]
mod start;
#[cfg(libfdr)]
mod text;
#[cfg(libfdr)]
mod wrappers;
#[cfg(libfdr)]
mod xray;

pub use elf::Error;
pub use inspect::{Instrumentation, inspect};
// For the `fdr` command, which depends on this exact version. No part of the API.
#[cfg(recorder)]
#[doc(hidden)]
pub use arch::thread;
#[doc(hidden)]
pub use {
    analysis::program,
    inspect::{Reach, detour_obstacle, is_go, left_alone, reach},
};
