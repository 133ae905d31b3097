//! The counters of clang and rustc, which a binary's coverage mapping ties to regions of its sources.
//!
//! llvm-cov is not asked. Rust's toolchain seldom has it, and it shows a count that a kill has made negative as 2^64.

mod bytes;
mod functions;
mod mapping;
mod profile;
mod regions;
mod sweep;

pub(crate) use functions::{count_unbalanced, entries, measure};
pub(crate) use profile::files;
