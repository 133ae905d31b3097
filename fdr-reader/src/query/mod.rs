//! The questions that a log answers, a file for each.
//!
//! A query is a function of an open log's contents, and most are a visitor of the index's replay. Its
//! memory does not grow with the number of events. It prints nothing.

pub(crate) mod awaits;
mod best;
pub(crate) mod branches;
mod clipped;
pub(crate) mod coverage;
pub(crate) mod explain;
mod filter;
pub(crate) mod histogram;
pub(crate) mod merge;
pub(crate) mod neighbours;
pub(crate) mod off;
pub(crate) mod outline;
pub(crate) mod part;
pub(crate) mod pending;
mod polls;
pub(crate) mod profile;
pub(crate) mod run;
pub(crate) mod slowest;
pub(crate) mod sources;
pub(crate) mod subtree;
pub(crate) mod tail;
pub(crate) mod tallies;
mod times;
pub(crate) mod tree;
pub(crate) mod unwound;
pub(crate) mod walk;
mod within;
