//! Runs cases under criterion, and then prints their ratios.
//!
//! Criterion measures one case after another, so a change in the machine's load shifts their ratios.
//! The ratios therefore come from short rounds that take turns, and from each case's best round.

use std::arch::x86_64::_rdtsc;
use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};

const ROUNDS: usize = 40;
const CALLS_PER_ROUND: u64 = 50_000;

/// A name, and a function that gives the time of this many calls, without its set-up.
pub type Case<'a> = (&'static str, &'a dyn Fn(u64) -> Duration);

/// Reads the TSC twice, as any tracer of entries and exits must.
#[allow(dead_code, reason = "not every benchmark has a floor")]
#[inline(never)]
pub fn floor(value: u64) -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    let stamp = || black_box(unsafe { _rdtsc() });
    stamp();
    let value = black_box(value);
    stamp();
    value
}

/// The time of `calls` calls of `function`.
#[inline(always)]
pub fn time(calls: u64, function: impl Fn(u64) -> u64) -> Duration {
    let start = Instant::now();
    for call in 0..calls {
        black_box(function(black_box(call)));
    }
    start.elapsed()
}

/// Runs `calls` while a recording with the default mapped ring runs, after the ring's first lap.
pub fn recording(mode: fdr_writer::Mode, calls: impl Fn(u64) -> Duration, count: u64) -> Duration {
    const RING: u64 = 64 << 20;
    let directory = tempfile::tempdir().expect("cannot make a directory");
    let options = fdr_writer::Options::new().output(directory.path().join("bench%c.fdr"));
    let _recorder =
        fdr_writer::Recorder::init(options.mode(mode).size(RING)).expect("cannot record");
    calls(RING / 16);
    calls(count)
}

/// Benchmarks the cases. Gives the nanoseconds per call of each, unless this is a test run or a listing.
pub fn run<const N: usize>(group: &str, cases: [Case<'_>; N]) -> Option<[f64; N]> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let mut group = criterion.benchmark_group(group);
    // One iteration is a whole round, or criterion would size its samples by the time of the set-up.
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(CALLS_PER_ROUND));
    for (name, case) in cases {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|rounds| case(rounds * CALLS_PER_ROUND));
        });
    }
    group.finish();

    let has = |flag| std::env::args().any(|argument| argument == flag);
    (has("--bench") && !has("--test") && !has("--list")).then(|| {
        let mut best = [f64::MAX; N];
        for _ in 0..ROUNDS {
            for (best, (_, case)) in best.iter_mut().zip(cases) {
                *best = best.min(case(CALLS_PER_ROUND).as_nanos() as f64 / CALLS_PER_ROUND as f64);
            }
        }
        println!("\nBest of {ROUNDS} interleaved rounds, per call:");
        for (nanos, (name, _)) in best.iter().zip(cases) {
            println!("{nanos:9.2} ns  {name}");
        }
        best
    })
}
