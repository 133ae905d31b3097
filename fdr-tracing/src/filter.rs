//! Keeps a subscriber's idea of what is wanted in step with whether fdr records.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fdr_writer::__spans;
use tracing_core::{Interest, LevelFilter, Metadata};
use tracing_subscriber::layer::{Context, Filter};

/// It orders nothing: a stale value costs a look at a callsite that is off, or the spans of that moment.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

fn follow_recording() {
    if IS_RECORDING.swap(__spans::is_recording(), Relaxed) != is_recording() {
        tracing_core::callsite::rebuild_interest_cache();
    }
}

/// Takes everything while fdr records, and nothing at other times.
pub struct WhileRecording(());

impl WhileRecording {
    pub fn new() -> WhileRecording {
        __spans::listen(follow_recording);
        follow_recording();
        WhileRecording(())
    }
}

impl<S> Filter<S> for WhileRecording {
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        is_recording()
    }

    fn callsite_enabled(&self, _: &'static Metadata<'static>) -> Interest {
        if is_recording() { Interest::always() } else { Interest::never() }
    }

    /// With no hint, `and` would drop that of the other filter.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::TRACE)
    }
}
