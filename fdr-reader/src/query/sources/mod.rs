//! The coverage of source files: from line counters where a file has them, and otherwise from the counts of calls.

mod called;
mod caveats;
mod counter_files;
mod instances;
mod lined;
mod own;
mod whole;

pub(crate) use called::as_sources;
pub(crate) use counter_files::{gcda, profraw};
pub(crate) use whole::coverage;
