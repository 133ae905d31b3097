//! While nothing records, the other layers of a subscriber see what they would without fdr's.

use std::sync::{Arc, Mutex};

use fdr_tracing::{layer, while_recording};
use tracing::span::{Id, Record};
use tracing::{Event, Span, Subscriber, debug, debug_span, field, info, info_span};
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    fn note(&self, what: &str) -> bool {
        self.0.lock().unwrap().push(what.into());
        true
    }

    /// What this layer is told, and which fields are evaluated.
    fn under(&self, subscriber: impl Subscriber + Send + Sync) -> Vec<String> {
        tracing::subscriber::with_default(subscriber, || {
            let _request = info_span!("request", user = field::Empty).entered();
            info!(evaluated = self.note("info"));
            debug!(evaluated = self.note("debug"));
            let _inner = debug_span!(target: "dependency", "inner", evaluated = self.note("inner"))
                .entered();
            Span::current().record("user", "ann");
        });
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<S: Subscriber> Layer<S> for Seen {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        self.note(event.metadata().level().as_str());
    }

    fn on_record(&self, _: &Id, _: &Record<'_>, _: Context<'_, S>) {
        self.note("a value");
    }
}

#[test]
fn an_idle_layer_changes_nothing_wherever_it_is_put() {
    let seen = Seen::default();
    macro_rules! same_everywhere {
        ($other:expr) => {
            let plain = seen.under(registry().with($other));
            assert!(plain.contains(&"INFO".into()));
            assert_eq!(seen.under(registry().with($other).with(layer())), plain);
            assert_eq!(seen.under(registry().with(layer()).with($other)), plain);
            assert_eq!(seen.under(registry().with($other.and_then(layer()))), plain);
            assert_eq!(seen.under(registry().with(layer().and_then($other))), plain);
            assert_eq!(seen.under(registry().with(vec![$other.boxed(), layer().boxed()])), plain);
            let narrowed = layer().with_filter(LevelFilter::DEBUG.and(while_recording()));
            assert_eq!(seen.under(registry().with($other).with(narrowed)), plain);
        };
    }
    let own = Targets::new()
        .with_default(LevelFilter::INFO)
        .with_target("neighbours", LevelFilter::DEBUG);
    same_everywhere!(seen.clone());
    same_everywhere!(seen.clone().with_filter(LevelFilter::INFO));
    same_everywhere!(seen.clone().with_filter(own.clone()));
}
