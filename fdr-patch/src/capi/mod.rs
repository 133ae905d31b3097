//! The C API. `include/fdr.h` documents each function and says what its caller must promise.
//!
//! Each function turns its arguments into a call of the Rust API, and keeps `errno` as it was.

mod control;
mod convert;
mod lifecycle;
mod snapshots;
