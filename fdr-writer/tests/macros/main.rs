//! What the macros record, read back by the reader. `tests/cli/rust.rs` in the command's package
//! checks that they change nothing else.

#![cfg(all(recorder, feature = "instrument"))]

mod calls;
mod support;
mod tasks;
mod values;
