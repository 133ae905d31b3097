//! Times follow the clock pairs in the buffers, and not only the rate in the header.

use fdr_core::buffer::NewBuffer;
use fdr_core::header::Header;
use fdr_core::record::CallKind::{Entry, Exit};
use fdr_core::{FunctionId, TickRate, Ticks};
use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry, ThreadWriter};
use fdr_reader::{Compression, Glob, Log, Options, Step};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::open;

const MICRO: i64 = 1_000;
const MILLI: i64 = 1_000_000;
const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;
const WEEK: i64 = 168 * HOUR;
const START_TICKS: u64 = 0x1234_89ab_cdec;
const START_MONOTONIC: i64 = 1000 * HOUR;

/// The ticks at each time, for a clock that the header says has three in a nanosecond.
type Tsc = fn(i64) -> i64;

const RIGHT: Tsc = |time| 3 * time;
const FAST: Tsc = |time| 3 * time + 3 * time / 1000 * 19 / 1000;
const SLOW: Tsc = |time| 3 * time - 3 * time / 1000 * 19 / 1000;

/// A buffer of a thread of its own, with one call from its start.
#[derive(Clone, Copy, Debug)]
struct Buffer {
    start: i64,
    length: i64,
    /// How much its `CLOCK_MONOTONIC` is ahead. A preempted thread's is behind.
    error: i64,
}

/// Buffers every `period` from `from` on, with some tens of nanoseconds between their two readings.
fn every(period: i64, from: i64, count: i64) -> Vec<Buffer> {
    let buffer =
        |n: i64| Buffer { start: from + n * period, length: period / 2, error: -(n * 37 % 60) };
    (1..=count).map(buffer).collect()
}

fn shifted(buffers: Vec<Buffer>, by: i64) -> Vec<Buffer> {
    buffers.into_iter().map(|buffer| Buffer { error: buffer.error + by, ..buffer }).collect()
}

fn recording(tsc: Tsc, buffers: &[Buffer]) -> Vec<u8> {
    let header = Header {
        start_ticks: START_TICKS.into(),
        start_monotonic: (START_MONOTONIC as u64).into(),
        ..write::header([1; 16], TickRate::per_second(3_000_000_000))
    };
    let mut log = LogWriter::new(Vec::new(), header).unwrap();
    log.object(&ObjectEntry::default(), &[FunctionEntry::named("f")]).unwrap();
    for (number, buffer) in (0..).zip(buffers) {
        let monotonic = ((START_MONOTONIC + buffer.start).wrapping_add(buffer.error) as u64).into();
        let (thread, tid) = (number.into(), number.into());
        let mut thread =
            ThreadWriter::new(NewBuffer { monotonic, thread, tid, ..Default::default() });
        for (kind, time) in [(Entry, buffer.start), (Exit, buffer.start + buffer.length)] {
            let ticks = Ticks(START_TICKS + tsc(time) as u64);
            thread.call(&mut log, kind, FunctionId(1), ticks, 0).unwrap();
        }
        thread.flush(&mut log).unwrap();
    }
    log.finish().unwrap()
}

/// Each call's start and duration.
fn times(log: &Log) -> Vec<(i64, i64)> {
    let mut times = Vec::new();
    let walked = log.walk(|_, step| {
        if let Step::Call(call) = step {
            times.push((call.frame.start().0 as i64, call.duration().0 as i64));
        }
        Ok(())
    });
    walked.unwrap();
    times
}

/// Asserts that each start is right within `slack`, and each duration within one part in a million.
#[track_caller]
fn check(tsc: Tsc, buffers: &[Buffer], slack: i64) {
    let read = times(&open(recording(tsc, buffers)));
    assert_eq!(read.len(), buffers.len());
    for (buffer, (start, length)) in buffers.iter().zip(read) {
        let errors = (start - buffer.start, length - buffer.length);
        let is_right = errors.0.abs() <= slack && errors.1.abs() <= 3 + buffer.length / 1_000_000;
        assert!(is_right, "{buffer:?} is off by {errors:?}");
    }
}

#[test]
fn a_rate_that_is_off_is_corrected_over_seconds_and_over_days() {
    for tsc in [FAST, SLOW, RIGHT] {
        check(tsc, &every(MILLI, 0, 3000), MICRO);
        check(tsc, &every(300 * MILLI, 0, 20), MICRO);
        check(tsc, &every(HOUR, 0, 48), MICRO);
        check(tsc, &every(HOUR, 0, 1), MICRO);
    }
}

#[test]
fn a_snapshot_of_a_week_old_recording_has_the_right_times() {
    check(FAST, &every(100 * MICRO, WEEK, 200), MICRO);
    check(SLOW, &every(MILLI, WEEK, 1), MICRO);
    // A quiet thread's buffer is older than a change of rate.
    let slewed: Tsc = |time| FAST(time) + (time - 24 * HOUR).max(0) / 100_000;
    let old = Buffer { start: 24 * HOUR, length: MICRO, error: 0 };
    check(slewed, &[vec![old], every(100 * MICRO, WEEK, 200)].concat(), 10 * MICRO);
}

#[test]
fn the_clock_follows_a_rate_that_changes() {
    let slewed: Tsc = |time| {
        let after = |hour: i64| (time - hour * HOUR).max(0);
        FAST(time) + after(10) / 10_000 - after(20) / 5_000 + after(30) / 10_000
    };
    check(slewed, &every(HOUR, 0, 48), 100 * MICRO);
}

#[test]
fn a_header_that_was_measured_during_a_slew_is_overruled() {
    check(|time| 3 * time + time / 4, &every(50 * MILLI, 0, 200), MICRO);
}

#[test]
fn pairs_of_preempted_threads_are_passed_over() {
    for (period, count) in [(MILLI, 3000), (SECOND, 40), (60 * SECOND, 40)] {
        for delay in [MILLI / 2, 20 * MILLI, 3 * SECOND] {
            let mut buffers = every(period, 0, count);
            for late in [0, 7, 15, 16, 30, buffers.len() - 1] {
                buffers[late].error -= delay + 1000 * late as i64;
            }
            check(FAST, &buffers, 5 * MICRO);
        }
    }
}

#[test]
fn a_short_log_keeps_the_rate_of_its_header() {
    check(RIGHT, &shifted(every(MILLI, 0, 50), -5 * MICRO), 3);
    check(RIGHT, &shifted(every(500 * MILLI, 0, 1), -50 * MICRO), 3);
    check(RIGHT, &shifted(every(2 * SECOND, 0, 1), -MILLI), 3);
}

#[test]
fn pairs_that_are_missing_or_stand_still_are_ignored() {
    for monotonic in [0, START_MONOTONIC] {
        for period in [MILLI, 100 * MILLI, HOUR] {
            let mut buffers = every(period, 0, 100);
            for buffer in &mut buffers {
                buffer.error = monotonic - START_MONOTONIC - buffer.start;
            }
            check(RIGHT, &buffers, 3 + 100 * period / SECOND);
        }
    }
}

#[test]
fn another_time_namespace_or_a_suspend_moves_nothing() {
    for step in [SECOND, -SECOND, WEEK, -WEEK] {
        let (own, other) = (every(SECOND, 0, 60), shifted(every(700 * MILLI, 0, 200), step));
        check(FAST, &[&own[..], &other].concat(), 5 * MICRO);
        check(FAST, &[every(MILLI, 0, 3), other.clone()].concat(), 5 * MICRO);
        check(SLOW, &other, 5 * MICRO);
        check(FAST, &[own, shifted(every(SECOND, 100 * SECOND, 60), step)].concat(), 5 * MICRO);
    }
}

#[test]
fn merging_and_filters_change_no_time() {
    let buffers = every(200 * MILLI, 0, 30);
    let (early, whole) = (recording(FAST, &buffers[..20]), recording(FAST, &buffers));
    let expected = times(&open(whole.clone()));
    let both = open([early, whole.clone()].concat());
    let mut merged = Vec::new();
    both.save(Compression::Zstd, &mut merged).unwrap();
    assert_eq!([times(&both), times(&open(merged))], [expected.clone(), expected.clone()]);

    let mut options = Options::default();
    options.threads.push(Glob::new("2"));
    assert_eq!(times(&Log::from_bytes(whole, &options).unwrap()), [expected[2]]);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_pairs_make_time_jump_or_run_backwards(
        steps in prop::collection::vec((10..44u32, 0..64u32, any::<i64>()), 1..60),
    ) {
        let (mut buffers, mut start) = (Vec::new(), 0);
        for (length, shift, error) in steps {
            buffers.push(Buffer { start, length: 1 << length, error: error >> shift });
            start += 1 << length;
        }
        let log = open(recording(RIGHT, &buffers));
        let mut now = 0;
        for (buffer, (start, length)) in buffers.iter().zip(times(&log)) {
            prop_assert_eq!(start, now);
            prop_assert!((length - buffer.length).abs() <= buffer.length / 7, "{:?}: {}", buffer, length);
            now += length;
        }
        prop_assert_eq!(log.profile().unwrap().total.0 as i64, now);
    }
}
