//! Records the spans and events of `tracing` into an fdr log.
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(fdr_tracing::layer()).init();
//! ```
//!
//! Run the program under `fdr record`. A span is a call named `target::name`, with its fields as arguments, in one tree with
//! the program's other recorded functions. An event shows at its place among them.

#[cfg(recorder)]
mod callsites;
#[cfg(recorder)]
mod fields;
#[cfg(recorder)]
mod layer;

use tracing_core::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

/// The layer.
///
/// While fdr records, it takes every span and event that no global filter has turned off; `with_filter` narrows that.
/// At other times, and on targets that cannot record, it asks for none.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
    #[cfg(recorder)]
    return layer::SpanLayer::new();
    #[cfg(not(recorder))]
    None::<tracing_subscriber::layer::Identity>
}
