//! The budget's decisions, on buffers and times that are made up.

use std::collections::BTreeSet;

use fdr_core::record::{CallKind, Word};
use zerocopy::IntoBytes;

use super::*;

const SECOND: u64 = 1_000_000_000;

fn ticks(nanos: u64) -> Ticks {
    Clock::monotonic().rate.to_ticks(Nanos(nanos))
}

/// A call: its function, its own nanoseconds, and its callees.
struct Made(u32, u64, Vec<Made>);

fn leaf(function: u32, nanos: u64) -> Made {
    Made(function, nanos, Vec::new())
}

/// A program of one thread under a budget. The functions from 100 up are watched.
struct Program {
    budget: Budget,
    board: Board,
    words: Vec<Word>,
    sequence: u32,
    now: u64,
    cpu_time: u64,
}

#[derive(Default)]
struct Board {
    off: BTreeSet<u32>,
    switches: usize,
}

impl Switchboard for Board {
    fn leave(&self, FunctionId(id): FunctionId) -> Leave {
        match id {
            100.. => Leave::MustKeep,
            _ if self.off.contains(&id) => Leave::IsOff,
            _ => Leave::MayShed,
        }
    }

    fn shed(&mut self, function: FunctionId, _: [u32; 4]) {
        self.off.insert(function.0);
    }

    fn give_back(&mut self, function: FunctionId) -> bool {
        self.off.remove(&function.0)
    }

    fn apply(&mut self, _: &mut dyn FnMut(FunctionId)) {
        self.switches += 1;
    }
}

impl Program {
    /// An event costs 14 ns, so that 1 us of its time pays for one.
    fn new() -> Program {
        let mut budget = Budget::new(0.02, Clock::monotonic(), Ticks(0), false).unwrap();
        budget.account = Account::at_cost(0.02, 14_000);
        budget.watch(FunctionId(100));
        let board = Board::default();
        Program { budget, board, words: Vec::new(), sequence: 0, now: SECOND, cpu_time: 0 }
    }

    fn record(&mut self, Made(function, nanos, callees): &Made, stack: u64) {
        let event = |program: &mut Program, kind| {
            if !program.board.off.contains(function) {
                let ticks = ticks(program.now);
                program.words.push(Word::timestamp(ticks));
                program.words.push(Word::call(kind, FunctionId(*function), ticks, stack));
            }
        };
        event(self, CallKind::Entry);
        self.now += nanos;
        for callee in callees {
            self.record(callee, stack - 64);
        }
        event(self, CallKind::Exit);
    }

    fn with_buffer<T>(&self, work: impl FnOnce(Buffer<'_>) -> T) -> T {
        work(Buffer {
            records: Records::new(self.words.as_bytes()),
            pid: 1,
            place: [1, self.sequence],
        })
    }

    fn review(&mut self) {
        if self.budget.review(1, Nanos(self.now), Nanos(self.cpu_time)) {
            self.budget.give_back(1, Nanos(self.now), &mut self.board);
        }
    }

    /// Makes `call` again and again for this many milliseconds.
    fn run(&mut self, call: &Made, millis: u64) {
        let end = self.now + millis * 1_000_000;
        while self.now < end {
            let began = self.now;
            while self.words.len() < 8000 && self.now < end.min(began + SECOND / 10) {
                self.record(call, 4096);
            }
            let (events, spent) = (self.words.len() as u64 / 2, self.now - began);
            self.cpu_time += spent;
            if self.with_buffer(|buffer| {
                self.budget.charge(
                    buffer,
                    Usage { words: events, slow_events: 0, spent: Nanos(spent + 14 * events) },
                )
            }) {
                self.budget.shed(1, Nanos(self.now), &mut self.board);
            }
            self.words.clear();
            self.sequence += 1;
            if self.budget.is_review_due(Nanos(self.now)) {
                self.review();
            }
        }
    }

    fn off(&self) -> Vec<u32> {
        self.board.off.iter().copied().collect()
    }
}

#[test]
fn of_equally_hot_functions_the_short_leaves_go_first() {
    let mut program = Program::new();
    program.run(&Made(1, 100, vec![leaf(2, 20), leaf(3, 5000)]), 300);
    assert_eq!(program.off(), [2]);
}

#[test]
fn the_callers_and_direct_callees_of_a_watched_function_go_last() {
    let work = Made(2, 10, vec![leaf(3, 2600)]);
    let call = Made(1, 10, vec![Made(100, 10, vec![work])]);
    let mut program = Program::new();
    program.run(&Made(4, 2600, vec![call, leaf(5, 2600), leaf(6, 5200)]), 300);
    assert_eq!(program.off(), [3, 5]);
}

#[test]
fn a_function_that_has_been_slow_outlasts_one_that_has_not() {
    let mut program = Program::new();
    program.run(&leaf(1, 2_000_000), 2);
    program.run(&Made(2, 3500, vec![leaf(1, 20)]), 300);
    assert_eq!(program.off(), [2]);
}

#[test]
fn a_rare_function_stays_whatever_the_others_cost() {
    let mut program = Program::new();
    program.run(&Made(1, 10, (0..5000).map(|_| leaf(100, 10)).collect()), 3);
    assert_eq!(program.off(), []);
}

#[test]
fn a_function_comes_back_once_it_has_cooled() {
    let mut program = Program::new();
    program.run(&leaf(1, 100), 10);
    assert_eq!(program.off(), [1]);
    program.run(&leaf(1, 100_000), 1000);
    assert_eq!((program.off(), program.board.switches), (vec![], 2));
}

#[test]
fn one_that_stays_hot_is_tried_ever_more_seldom() {
    let mut program = Program::new();
    program.run(&leaf(1, 1000), 20_000);
    assert_eq!((program.off(), program.board.switches), (vec![1], 7));
}

#[test]
fn a_slow_call_brings_back_what_is_off_under_its_self_time() {
    let request = |nanos| {
        let deep = Made(2, 10, vec![Made(3, 10, vec![leaf(4, nanos)])]);
        Made(100, 10, vec![deep, leaf(5, 10)])
    };
    let mut program = Program::new();
    program.run(&leaf(6, 10), 2);
    program.run(&request(10), 2);
    assert_eq!(program.off(), [2, 3, 4, 5, 6]);
    program.record(&request(5_000_000), 4096);
    program.with_buffer(|buffer| program.budget.blame(buffer, ticks(5_000_000)));
    program.review();
    assert_eq!(program.off(), [6]);
}
