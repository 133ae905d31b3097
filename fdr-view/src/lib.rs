//! The page that shows an fdr log, served on the loopback or written as one file.
//!
//! It is a part of the `fdr` command, and has no API of its own that is kept.

mod answers;
mod assets;
mod error;
mod gate;
mod one_file;
mod query;
mod server;
mod shelf;

#[doc(hidden)]
pub use {answers::Explain, one_file::write_html, server::Server};
