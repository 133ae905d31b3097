//! Passes a subscriber's spans and events on to fdr.

use std::any::TypeId;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fdr_writer::__spans::{self, Parent, Spans};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, LevelFilter, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, Identity};

use crate::callsites;
use crate::fields::{Arguments, Message};

/// It orders nothing: a stale value costs a look at a callsite that is off, or the spans of that moment.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

/// What the layer is to its subscriber while nothing records. Unlike any layer, it turns on no span for the others.
static ABSENT: Option<Identity> = None;

fn follow_recording() {
    if IS_RECORDING.swap(__spans::is_recording(), Relaxed) != IS_RECORDING.load(Relaxed) {
        tracing_core::callsite::rebuild_interest_cache();
    }
}

pub struct SpanLayer {
    spans: Spans,
}

impl SpanLayer {
    pub fn new() -> SpanLayer {
        __spans::listen(follow_recording);
        follow_recording();
        SpanLayer { spans: Spans::default() }
    }
}

// A subscriber calls these for a span only between its making and its closing, and gives no two open spans one id.
impl<S: Subscriber> Layer<S> for SpanLayer {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        if IS_RECORDING.load(Relaxed) { None } else { Layer::<S>::max_level_hint(&ABSENT) }
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: it answers with a pointer to a static of the type that is asked for, or with nothing.
        if IS_RECORDING.load(Relaxed) {
            None
        } else {
            unsafe { Layer::<S>::downcast_raw(&ABSENT, id) }
        }
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        if !IS_RECORDING.load(Relaxed) {
            return;
        }
        let parent = match attributes.parent() {
            Some(parent) => Parent::Span(parent.into_u64()),
            None if attributes.is_root() => Parent::None,
            None => Parent::Current,
        };
        let site = callsites::site(attributes.metadata());
        let fields = attributes.fields().len();
        // SAFETY: the span is being made, and holds its parent open.
        unsafe {
            self.spans.make((id.into_u64(), parent), site, fields, |values| {
                attributes.record(&mut Arguments(values));
            });
        }
    }

    #[inline]
    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        // SAFETY: whoever enters it has a handle.
        unsafe { self.spans.enter(id.into_u64()) };
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        // SAFETY: whoever leaves it has a handle.
        unsafe { self.spans.exit(id.into_u64()) };
    }

    #[inline]
    fn on_close(&self, id: Id, _: Context<'_, S>) {
        // SAFETY: its last handle is gone, and the subscriber keeps its id until this returns.
        unsafe { self.spans.close(id.into_u64()) };
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        // SAFETY: whoever gives it a value has a handle.
        if let Some(site) = unsafe { self.spans.site(id.into_u64()) }
            && site.wants_values()
        {
            let mut message = Message::new(format_args!("{}:", site.name()));
            values.record(&mut message);
            site.event(message.finish());
        }
    }

    #[inline]
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if !IS_RECORDING.load(Relaxed) {
            return;
        }
        let metadata = event.metadata();
        let site = callsites::site(metadata);
        if site.wants_values() {
            let mut message =
                Message::new(format_args!("{} {}:", metadata.level(), metadata.target()));
            event.record(&mut message);
            site.event(message.finish());
        }
    }
}
