//! cargo and rustc.

pub mod step;
