//! Writes a log in the formats of other tools, each from its own file.
//!
//! An export takes the [`Log`](crate::Log) and a writer, which should be buffered, and gives the
//! caveats that it adds to the log's own.

#[cfg(feature = "flamegraph")]
mod flamegraph;
mod folded;
mod html;
mod lcov;

#[cfg(feature = "flamegraph")]
pub use flamegraph::flamegraph;
pub use folded::folded;
pub use html::coverage_html;
pub use lcov::lcov;
