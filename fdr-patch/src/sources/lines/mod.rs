//! Finds the line counters that `--lines` has put into a loaded object, and describes them for the log.
//!
//! The log gets all that the compiler's own runtime would write, so counts outlive a binary that is deleted.

mod counters;
mod gcc;
mod llvm;
mod section;

pub use self::counters::find;
