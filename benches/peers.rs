//! One recorded call in fdr, `tracing` and fastrace: `cargo bench -p fdr-benches --bench peers`.
//!
//! The peers finish their work on threads of their own and then throw the data away, so each is
//! measured twice: the calling thread's time, and the CPU time of all threads. fdr has no other thread.
//!
//! | | Recording | Clock |
//! |---|---|---|
//! | fdr | a mapped ring | TSC |
//! | `tracing` | the registry with tracing-chrome's layer, without source locations | `CLOCK_MONOTONIC` |
//! | fastrace | local spans, its fastest kind, 1,000 under each root | TSC |

mod compare;

use std::hint::black_box;
use std::time::{Duration, Instant};

use compare::{recording, time};
use fastrace::collector::{Config, Reporter, SpanContext, SpanRecord};
use fdr_writer::Mode;
use tracing_subscriber::layer::SubscriberExt;

/// Well under the number past which fastrace drops a root's local spans.
const SPANS_PER_ROOT: u64 = 1000;

#[inline(never)]
fn plain(value: u64) -> u64 {
    black_box(value)
}

#[fdr_writer::instrument]
#[inline(never)]
fn by_fdr(value: u64) -> u64 {
    black_box(value)
}

#[tracing::instrument(skip_all)]
#[inline(never)]
fn by_tracing(value: u64) -> u64 {
    black_box(value)
}

#[fastrace::trace]
#[inline(never)]
fn by_fastrace(value: u64) -> u64 {
    black_box(value)
}

fn tracing_on(calls: u64) -> Duration {
    let builder = tracing_chrome::ChromeLayerBuilder::new().writer(std::io::sink());
    let (layer, _flush) = builder.include_locations(false).build();
    let subscriber = tracing_subscriber::registry().with(layer);
    let elapsed = tracing::subscriber::with_default(subscriber, || time(calls, by_tracing));
    // Lets the callsite see that no subscriber is left, as in a program that never had one.
    tracing::callsite::rebuild_interest_cache();
    elapsed
}

struct Discard;

impl Reporter for Discard {
    fn report(&mut self, _spans: Vec<SpanRecord>) {}
}

fn fastrace_on(calls: u64) -> Duration {
    let start = Instant::now();
    for first in (0..calls).step_by(SPANS_PER_ROOT as usize) {
        let root = fastrace::Span::root("root", SpanContext::random());
        let _parent = root.set_local_parent();
        time(SPANS_PER_ROOT.min(calls - first), by_fastrace);
    }
    let elapsed = start.elapsed();
    fastrace::flush();
    elapsed
}

/// The CPU time that the whole process spends on `work`.
fn on_all_threads(work: impl FnOnce() -> Duration) -> Duration {
    let spent = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: only writes `time`.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let before = spent();
    work();
    spent() - before
}

fn main() {
    fastrace::set_reporter(Discard, Config::default());
    let best = compare::run(
        "peers",
        [
            ("plain", &|calls| time(calls, plain)),
            ("fdr off", &|calls| time(calls, by_fdr)),
            ("tracing off", &|calls| time(calls, by_tracing)),
            ("fastrace off", &|calls| time(calls, by_fastrace)),
            ("fdr on", &|calls| recording(Mode::Ring, |calls| time(calls, by_fdr), calls)),
            ("tracing on", &tracing_on),
            ("fastrace on", &fastrace_on),
            ("tracing on, all threads", &|calls| on_all_threads(|| tracing_on(calls))),
            ("fastrace on, all threads", &|calls| on_all_threads(|| fastrace_on(calls))),
        ],
    );
    if let Some([.., fdr, tracing, fastrace, all_tracing, all_fastrace]) = best {
        println!("\ntracing / fdr   {:6.1}, all threads {:.1}", tracing / fdr, all_tracing / fdr);
        println!("fastrace / fdr  {:6.1}, all threads {:.1}", fastrace / fdr, all_fastrace / fdr);
    }
}
