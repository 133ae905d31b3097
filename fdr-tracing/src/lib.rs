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
mod filter;
#[cfg(recorder)]
mod layer;

use tracing_core::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Filter;
use tracing_subscriber::registry::LookupSpan;

/// The layer.
///
/// While fdr records, it takes every span and event that no global filter has turned off; [`while_recording`] narrows that.
/// At other times, and on targets that cannot record, it asks for none.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
    #[cfg(recorder)]
    return layer::SpanLayer::new();
    #[cfg(not(recorder))]
    None::<tracing_subscriber::layer::Identity>
}

/// A filter that takes everything while fdr records, and nothing at other times.
///
/// A filter on the layer turns on what it takes even when nothing records, unless it is joined with this one:
///
/// ```
/// use tracing_subscriber::filter::{FilterExt, LevelFilter};
/// use tracing_subscriber::prelude::*;
///
/// let filter = LevelFilter::DEBUG.and(fdr_tracing::while_recording());
/// tracing_subscriber::registry().with(fdr_tracing::layer().with_filter(filter)).init();
/// ```
pub fn while_recording<S>() -> impl Filter<S> + Send + Sync {
    #[cfg(recorder)]
    return filter::WhileRecording::new();
    #[cfg(not(recorder))]
    tracing_core::LevelFilter::OFF
}
