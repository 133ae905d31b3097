//! What a layer adds to one span on the bare registry: `cargo bench -p fdr-benches --bench spans`.
//!
//! A span is made, entered, left and closed. tracing-chrome writes to nothing. Tracy's client listens on the loopback and
//! drops its events, since no viewer connects, so its figure is a lower bound.

mod compare;

use std::hint::black_box;
use std::time::Duration;

use compare::{floor, recording, time};
use fdr_writer::Mode;
use tracing::Subscriber;
use tracing_subscriber::layer::{Identity, SubscriberExt};
use tracing_subscriber::registry;

#[tracing::instrument(skip_all)]
#[inline(never)]
fn bare(value: u64) -> u64 {
    black_box(value)
}

#[tracing::instrument]
#[inline(never)]
fn with_field(value: u64) -> u64 {
    black_box(value)
}

fn under(
    subscriber: impl Subscriber + Send + Sync,
    calls: u64,
    function: fn(u64) -> u64,
) -> Duration {
    tracing::subscriber::with_default(subscriber, || time(calls, function))
}

fn chrome(calls: u64) -> Duration {
    let builder = tracing_chrome::ChromeLayerBuilder::new().writer(std::io::sink());
    let (layer, _flush) = builder.include_locations(false).build();
    under(registry().with(layer), calls, bare)
}

fn main() {
    let _client = tracing_tracy::client::Client::start();
    // Another layer keeps the spans on, as a program's own would.
    let with_fdr = || registry().with(Identity::new()).with(fdr_tracing::layer());
    let best = compare::run(
        "spans",
        [
            ("floor", &|calls| time(calls, floor)),
            ("registry", &|calls| under(registry().with(Identity::new()), calls, bare)),
            ("fdr, not recording", &|calls| under(with_fdr(), calls, bare)),
            ("fdr", &|calls| recording(Mode::Ring, |calls| under(with_fdr(), calls, bare), calls)),
            ("fdr, with a field", &|calls| {
                recording(Mode::Ring, |calls| under(with_fdr(), calls, with_field), calls)
            }),
            ("tracing-chrome", &chrome),
            ("tracing-tracy", &|calls| {
                under(registry().with(tracing_tracy::TracyLayer::default()), calls, bare)
            }),
        ],
    );
    if let Some([floor, registry, layers @ ..]) = best {
        let added = layers.map(|layer| format!("{:.2}", (layer - registry) / floor));
        println!("\nadded by each, in floors  {}", added.join("  "));
    }
}
