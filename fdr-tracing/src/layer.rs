//! Passes a subscriber's spans and events on to fdr.

use std::any::TypeId;

use fdr_writer::__spans::{Parent, Spans};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Identity};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use crate::callsites;
use crate::fields::{Arguments, Message};
use crate::filter::{WhileRecording, is_recording};

/// What the layer is to the level hints of the layers below it, while nothing records.
static ABSENT: Option<Identity> = None;

/// To its subscriber it is a layer with a filter of its own, since any other turns on what those of other layers turn off.
/// It is not `Filtered` itself, which would look each span up again at every entry and exit.
pub struct SpanLayer<S> {
    spans: Spans,
    /// Tells the subscriber of the layer's interest. It gets no span.
    interest: Filtered<Identity, WhileRecording, S>,
    /// Whether it lies right on the registry, which takes the hint of one layer for all that `and_then` has joined.
    is_lowest: bool,
}

impl<S: Subscriber> SpanLayer<S> {
    pub fn new() -> Self {
        SpanLayer {
            spans: Spans::default(),
            interest: Filtered::new(Identity::new(), WhileRecording::new()),
            is_lowest: TypeId::of::<S>() == TypeId::of::<Registry>(),
        }
    }

    fn is_absent(&self) -> bool {
        !self.is_lowest && !is_recording()
    }
}

// A subscriber calls these for a span only between its making and its closing, and gives no two open spans one id.
impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer<S> {
    fn on_layer(&mut self, subscriber: &mut S) {
        // Other subscribers may not take filters.
        if self.is_lowest {
            self.interest.on_layer(subscriber);
        }
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.is_absent() {
            Interest::always()
        } else {
            self.interest.register_callsite(metadata)
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.is_absent().then_some(LevelFilter::OFF)
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: each answers with a pointer to a value of the type that is asked for, which lives as long as `self`.
        unsafe {
            match Layer::<S>::downcast_raw(&ABSENT, id) {
                Some(marker) => self.is_absent().then_some(marker),
                None => self.interest.downcast_raw(id),
            }
        }
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        if !is_recording() {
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
        if !is_recording() {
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
