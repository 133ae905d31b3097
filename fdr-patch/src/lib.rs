//! Patches XRay sleds at run time, and is the source of libfdr.
//!
//! Programs do not depend on this crate. They run with `libfdr.so` preloaded, as `fdr record`
//! arranges, or link it and include `fdr.h`. The `fdr` command builds and ships both.
//!
//! As a Rust library it offers only [`inspect`], which says what is instrumented in a file.

mod arch;
mod elf;

pub use elf::{Error, Instrumentation, inspect};
// For the `fdr` command, which depends on this exact version. No part of the API.
#[doc(hidden)]
pub use elf::{left_alone, program};

#[cfg(all(feature = "runtime", recorder))]
mod runtime;
