//! From paths to [`Contents`]: finds the files, joins the logs of each recording, reads their tables
//! and builds the index.
//!
//! Damage inside a log is no error here. What is sound is kept, and a caveat says what is not.

mod catalog;
mod caveats;
mod coarse;
mod contents;
mod counters;
mod entries;
pub(crate) mod lines;
mod paths;
mod read;
mod recording;
mod tables;
mod watched;

pub(crate) use contents::Contents;
pub(crate) use paths::{add_path, logs_in};
pub(crate) use read::read;
