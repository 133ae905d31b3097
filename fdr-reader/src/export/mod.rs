//! Writes a log in the formats of other tools, each from its own file.
//!
//! An export takes the [`Log`](crate::Log) and a writer, which should be buffered, and gives the
//! caveats that it adds to the log's own. It goes by the log's queries, and never sees a buffer.

mod chrome;
mod cobertura;
mod depth_limit;
mod firefox;
#[cfg(feature = "flamegraph")]
mod flamegraph;
mod folded;
mod html;
mod lanes;
mod lcov;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod pprof;
pub(crate) mod timeline;
mod xray;

pub use chrome::chrome;
pub use cobertura::cobertura;
pub use firefox::firefox;
#[cfg(feature = "flamegraph")]
pub use flamegraph::flamegraph;
pub use folded::folded;
pub use html::{coverage_html, sources_html};
pub use lcov::{lcov, sources_lcov, sources_lcov2};
#[cfg(feature = "parquet")]
pub use parquet::parquet;
pub use perfetto::perfetto;
pub use pprof::pprof;
pub use xray::{xray, xray_map, xray_needs_map};
