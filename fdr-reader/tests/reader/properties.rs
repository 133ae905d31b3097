//! Seeded properties: what is written is read, every pass agrees, and no damage makes the reader panic.

use std::collections::BTreeMap;

use fdr_core::record::CallKind::{self, Entry, Exit, Tail};
use fdr_core::table;
use fdr_reader::{Compression, Log, Nanos, Options, Step};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{PID, Script, calls, folded, open};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// A choice of action, a function and a pause.
type Move = (u8, usize, u64);

fn moves(most: usize) -> impl Strategy<Value = Vec<Move>> {
    let pause = prop_oneof![200 => 0..50u64, 1 => Just(1 << 33)];
    prop::collection::vec((0..100u8, 0..NAMES.len(), pause), 1..most)
}

/// Runs a program that calls, returns and throws. Gives its log and the calls that returned.
fn program(moves: &[Move]) -> (Script, Vec<String>) {
    let (mut script, mut returned) = (Script::new(), Vec::new());
    let mut stack: Vec<(usize, i64, u64)> = Vec::new();
    for &(action, function, pause) in moves {
        script.time += 4 * pause;
        match (action, stack.last().copied()) {
            (50..98, Some((function, below, start))) => {
                script.record(Exit, NAMES[function], below);
                let path: Vec<_> = stack.iter().map(|frame| NAMES[frame.0]).collect();
                returned.push(format!("{} {} returned", path.join(";"), script.time - start));
                stack.pop();
            }
            (98.., Some(_)) => stack.truncate(stack.len().div_ceil(2)),
            (_, caller) => {
                let below =
                    caller.map_or(0, |(caller, at, _)| at + [16, 48, 400, 3000, 7000][caller]);
                script.record(Entry, NAMES[function], below);
                stack.push((function, below, script.time));
            }
        }
    }
    (script, returned)
}

/// Calls that mostly nest, with jumps between stacks, stray exits, gaps and switches.
fn chaos(moves: &[Move], kind: u32) -> Vec<u8> {
    let (mut script, mut stacks, mut current) = (Script::new(), [(); 3].map(|()| Vec::new()), 0);
    script.kind = kind;
    for &(action, function, pause) in moves {
        script.time += 4 * pause;
        let stack = &mut stacks[current];
        let below = [0, 20_000, -500_000][current] + 32 * stack.len() as i64;
        let mut exit = |kind: CallKind, stack: &mut Vec<usize>| {
            script.record(kind, NAMES[stack.pop().unwrap_or(function)], below - 32);
        };
        match action {
            0..42 => exit(Exit, stack),
            42..45 => exit(Tail, stack),
            45 => drop(stack.pop()),
            46 => stack.push(function),
            47..50 => current = function % 3,
            50 => script.flush(),
            51 if pause < 5 => {
                script.flush();
                script.thread.skip(1);
            }
            52 if pause < 20 => _ = script.switch(PID, "e", pause < 10),
            _ => {
                script.record(Entry, NAMES[function], below);
                stack.push(function);
            }
        }
    }
    script.flags.insert("d", table::Function::INEXACT);
    script.bytes()
}

/// Runs a program whose function `e` stops being recorded some time after it is turned off.
///
/// If the log is `told` of the switches, `e` is also turned on again. Gives the log and, by the time
/// of each recorded entry, the starts of the calls that were really open.
fn switching(moves: &[Move], kind: u32, told: bool) -> (Script, BTreeMap<Nanos, Vec<Nanos>>) {
    let (mut script, mut stacks) = (Script::new(), BTreeMap::new());
    script.kind = kind;
    script.flags.insert("e", table::Function::INEXACT);
    script.run("+main@0");
    stacks.insert(Nanos(script.time), Vec::new());
    let mut stack = vec![("main", 0, Nanos(script.time))];
    let (mut is_on, mut is_patched) = (true, true);
    for &(action, function, _) in moves {
        let (caller, below, _) = stack[stack.len() - 1];
        match action {
            0..4 if is_on => {
                is_on = false;
                if told {
                    script.switch(PID, "e", false).time += 100;
                }
            }
            4..20 if !is_on => is_patched = false,
            20..22 if !is_patched && told => {
                (is_on, is_patched) = (true, true);
                script.switch(PID, "e", true).time += 100;
            }
            22..62 if stack.len() > 1 => {
                if caller != "e" || is_patched {
                    script.record(Exit, caller, below);
                }
                stack.pop();
            }
            62.. => {
                let (name, below) = (NAMES[function], below + 16 * (1 + i64::from(action % 4)));
                if name != "e" || is_patched {
                    script.record(Entry, name, below);
                    stacks.insert(Nanos(script.time), stack.iter().map(|open| open.2).collect());
                }
                stack.push((name, below, Nanos(script.time)));
            }
            _ => {}
        }
    }
    for (name, below, _) in stack.into_iter().rev() {
        if name != "e" || is_patched {
            script.record(Exit, name, below);
        }
    }
    (script, stacks)
}

/// The views that start from saved machines must say what one pass from the start says.
fn check_passes_agree(log: &Log) {
    let (mut own, mut depth, mut now, mut roots) = (BTreeMap::new(), 0, Nanos(0), 0);
    let mut longest = Nanos(0);
    let walked = log.walk(|_, step| {
        match step {
            Step::Push { callers, time, .. } => {
                assert!(callers.len() == depth && (time >= now || depth == 0));
                (depth, now) = (depth + 1, time);
            }
            Step::Pop { frame, callers, slice, .. } => {
                assert!(callers.len() + 1 == depth && slice.end >= now);
                (depth, now) = (depth - 1, slice.end);
                *own.entry(frame.function()).or_insert(0) += slice.self_time.0;
                roots += if depth == 0 { slice.total.0 } else { 0 };
            }
            Step::Call(call) => longest = longest.max(call.duration()),
            _ => {}
        }
        Ok(())
    });
    walked.unwrap();
    let profile = log.profile().unwrap();
    assert_eq!((depth, profile.total.0, log.call_tree().unwrap().total().0), (0, roots, roots));
    for row in profile.functions {
        assert_eq!(row.self_time.0, own.get(&row.function).copied().unwrap_or(0));
        assert!(row.self_time <= row.total && row.total.0 <= roots);
    }
    for call in log.slowest(1).unwrap() {
        assert_eq!(call.duration, longest);
        let lines = log.subtree(&call, 5).unwrap();
        assert!(lines.windows(2).all(|pair| pair[1].depth <= pair[0].depth + 1));
        let first = log.subtree(&call, 10_000).unwrap()[0].start;
        assert!(first == Some(call.start) || call.is_inferred);
    }
    for thread in log.threads() {
        let lines = log.tail(thread, None, 7).unwrap().lines;
        assert!(lines.windows(2).all(|pair| pair[1].depth <= pair[0].depth + 1));
    }
}

fn saved(log: &Log, compression: Compression) -> Vec<u8> {
    let mut bytes = Vec::new();
    log.save(compression, &mut bytes).unwrap();
    bytes
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn written_calls_are_read_back(moves in moves(2500)) {
        let (script, returned) = program(&moves);
        let log = script.open();
        let mut read = calls(&log);
        read.retain(|call| call.ends_with("returned"));
        prop_assert_eq!(read, returned);
        check_passes_agree(&log);
    }

    #[test]
    fn passes_agree_on_any_events(moves in moves(2500), kind in 0..2u32, window in any::<Option<(u8, u8)>>()) {
        let (bytes, mut options) = (chaos(&moves, kind), Options::default());
        if let Some((from, length)) = window {
            options.from = Some(Nanos(u64::from(from) * 300));
            options.until = Some(Nanos((u64::from(from) + u64::from(length)) * 300));
        }
        check_passes_agree(&Log::from_bytes(bytes, &options).unwrap());
    }

    #[test]
    fn no_call_gets_a_caller_that_had_returned(moves in moves(2500), kind in 0..2u32, told in any::<bool>()) {
        let (script, stacks) = switching(&moves, kind, told);
        let (log, mut entries) = (script.open(), 0);
        let walked = log.walk(|_, step| {
            if let Step::Push { frame, callers, time, .. } = step && !frame.is_resumed() {
                let starts = &stacks[&time];
                assert!(callers.iter().all(|caller| starts.contains(&caller.start())), "{time:?}");
                entries += 1;
            }
            Ok(())
        });
        walked.unwrap();
        prop_assert_eq!(entries, stacks.len());
        check_passes_agree(&log);
    }

    #[test]
    fn compression_loses_nothing(moves in moves(2500)) {
        let log = open(chaos(&moves, table::Object::SLEDS));
        let packed = open(saved(&log, Compression::Zstd));
        prop_assert_eq!(saved(&packed, Compression::None), saved(&log, Compression::None));
        prop_assert_eq!(folded(&packed), folded(&log));
    }

    #[test]
    fn a_cut_keeps_the_buffers_before_it(moves in moves(2500), cut in any::<prop::sample::Index>()) {
        let mut bytes = program(&moves).0.bytes();
        bytes.truncate(256 + cut.index(bytes.len() - 256));
        let whole_buffers = (bytes.len() - 256) / 4200;
        let log = open(bytes);
        prop_assert!(log.buffers() >= whole_buffers && log.caveats()[0].message.contains("cut"));
        for row in log.profile().unwrap().functions {
            let function = log.function(row.function);
            prop_assert!(!function.is_exact() && function.calls() >= row.recorded_calls);
        }
        check_passes_agree(&log);
    }

    #[test]
    fn one_wrong_byte_costs_one_block(
        moves in moves(2500),
        (at, flip, packed) in (any::<prop::sample::Index>(), 1..=255u8, any::<bool>()),
    ) {
        let whole = program(&moves).0.open();
        let mut bytes = saved(&whole, if packed { Compression::Zstd } else { Compression::None });
        let at = 12 + at.index(bytes.len() - 12);
        bytes[at] ^= flip;
        let log = open(bytes);
        prop_assert!(log.buffers() + 1 >= whole.buffers() && !log.caveats().is_empty());
        for function in log.functions().iter().filter(|function| function.is_exact()) {
            prop_assert_eq!(function.calls(), whole.function(function.index()).calls());
        }
    }
}
