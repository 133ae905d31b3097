//! Folds a recording while it runs, for its supervisor. It is no part of the API.
//!
//! The [`Folder`] is given each thread's buffers in order, as far as they have been written, and its waits before
//! the records that follow them. It keeps the sums of the whole run and the calls that each buffer begins inside,
//! and gives both as the payloads of blocks. Its functions go by their ids, and its clock is not corrected.

mod callers;
mod folder;
mod sums;
mod thinning;
mod thread;

pub use folder::{Buffer, Folder};
