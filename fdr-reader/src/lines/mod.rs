//! Ties the compilers' counters to source lines, and writes them as the compilers' runtimes would.
//!
//! It trusts only the files of the build that was recorded: anything else is an error, never a wrong line.

pub(crate) mod choice;
pub(crate) mod files;
pub(crate) mod gcc;
pub(crate) mod llvm;
pub(crate) mod measured;
