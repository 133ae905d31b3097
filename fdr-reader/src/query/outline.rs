//! Single calls as an indented list, which is how `tail` and `slowest` show them.

use std::ops::Range;

use fdr_core::Nanos;

use crate::model::{
    Argument, Call, Ending, Event, Frame, FunctionIndex, Poll, Slice, Split, Timing, Value,
};
use crate::open::Contents;

/// One line of an outline. Lines are in depth-first order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Line {
    /// Its thread's place in [`Log::threads`](crate::Log::threads).
    pub thread: usize,
    /// How many lines it lies under.
    pub depth: usize,
    /// When it began, or `None` for [`Item::Omitted`].
    pub start: Option<Nanos>,
    /// How long it took; zero for an event.
    pub duration: Nanos,
    /// The waits within that time. Nothing for [`Item::Omitted`] and for an event.
    pub split: Option<Split>,
    /// What it is.
    pub item: Item,
    /// How far its start and its duration can be trusted.
    pub timing: Timing,
    /// What they are to be once the lines are in order.
    pub(super) precise: Option<Range<Nanos>>,
}

/// What a [`Line`] stands for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// A call, a poll, or the part of a call between two suspensions.
    #[non_exhaustive]
    Call {
        /// The function.
        function: FunctionIndex,
        /// Its time outside its callees.
        self_time: Nanos,
        /// How it ended, or `None` if it was suspended.
        ending: Option<Ending>,
        /// Whether its entry is not in the log, so that it began earlier.
        is_inferred: bool,
        /// Whether the ring has overwritten its entry. Its start is remembered, and its self time is a lower bound.
        is_remembered: bool,
        /// Whether it goes on from an earlier line.
        is_resumed: bool,
        /// Its recorded arguments.
        arguments: Vec<Argument>,
        /// The same, with those of every kind that `--args` records.
        values: Vec<Value>,
        /// What it returned, if `--args` has recorded that.
        result: Option<Value>,
        /// Whether it [includes a tail call](Frame::includes_tail_call), so that its times are upper bounds.
        includes_tail_call: bool,
        /// Whether one of its callees does, so that its self time is a lower bound.
        has_callee_with_tail: bool,
        /// Its task, if it is a poll.
        poll: Option<Poll>,
    },
    /// A custom event.
    #[non_exhaustive]
    Event {
        /// Its type, if it is a typed event.
        kind: Option<u64>,
        /// What the program logged.
        bytes: Vec<u8>,
    },
    /// Calls that the line above made, and that were too short to get a line each.
    #[non_exhaustive]
    Omitted {
        /// Their function.
        function: FunctionIndex,
        /// Their number.
        calls: u64,
    },
}

/// Makes lines, and numbers them in depth-first order although a call's line is made at its end.
#[derive(Default)]
pub(super) struct Outliner {
    pub thread: usize,
    next: u64,
    /// The numbers of the open frames.
    open: Vec<u64>,
    /// How the frame that is popped next has ended.
    ending: Option<Ending>,
}

impl Outliner {
    pub fn new(thread: usize) -> Self {
        Outliner { thread, ..Outliner::default() }
    }

    fn number(&mut self) -> u64 {
        self.next += 1;
        self.next
    }

    /// The number of the innermost open frame.
    pub fn innermost(&self) -> Option<u64> {
        self.open.last().copied()
    }

    pub fn push(&mut self) {
        let number = self.number();
        self.open.push(number);
    }

    pub fn note(&mut self, call: &Call<'_>) {
        self.ending = (!call.is_suspended).then_some(call.ending);
    }

    pub fn pop(&mut self, frame: &Frame, slice: Slice) -> (u64, Line) {
        let number = self.open.pop().unwrap_or_default();
        let remembered =
            if frame.lacks_start() || frame.is_resumed() { None } else { frame.remembered() };
        let item = Item::Call {
            function: frame.function,
            self_time: slice.self_time,
            ending: self.ending.take(),
            is_inferred: frame.lacks_start(),
            is_remembered: remembered.is_some(),
            is_resumed: frame.is_resumed(),
            arguments: frame.arguments().to_vec(),
            values: frame.values().collect(),
            result: frame.result().cloned(),
            includes_tail_call: frame.includes_tail_call(),
            has_callee_with_tail: frame.has(Frame::HAS_JUMPED_CALLEE),
            poll: frame.poll(),
        };
        let start = remembered.map_or(slice.start, Nanos);
        let line = self.line(Some(start), Nanos(slice.end.0.saturating_sub(start.0)), item);
        (
            number,
            Line { precise: if frame.is_resumed() { None } else { frame.precise_times() }, ..line },
        )
    }

    pub fn event(&mut self, event: &Event<'_>) -> (u64, Line) {
        let item = Item::Event { kind: event.kind, bytes: event.bytes.to_vec() };
        (self.number(), self.line(Some(event.time), Nanos(0), item))
    }

    fn line(&self, start: Option<Nanos>, duration: Nanos, item: Item) -> Line {
        Line {
            thread: self.thread,
            depth: self.open.len(),
            start,
            duration,
            split: None,
            item,
            timing: Timing::Precise,
            precise: None,
        }
    }
}

/// Gives the lines their timings, and those of calls their precise times and their splits.
pub(super) fn complete(lines: &mut [Line], contents: &Contents) {
    for line in lines {
        let mut schedule = &contents.schedules[line.thread];
        if let Some(precise) = line.precise.take() {
            let duration = precise.end.0 - precise.start.0;
            if let Item::Call { self_time, .. } = &mut line.item {
                self_time.0 = duration.saturating_sub(line.duration.0.saturating_sub(self_time.0));
            }
            (line.start, line.duration) = (Some(precise.start), Nanos(duration));
        } else {
            let ends =
                line.start.map(|start| [start, Nanos(start.0.saturating_add(line.duration.0))]);
            line.timing =
                Timing::by(contents.coarse_clock_of(line.thread), ends.into_iter().flatten());
            schedule = schedule.stamped();
        }
        if let (Item::Call { .. }, Some(Nanos(start))) = (&line.item, line.start) {
            line.split = Some(schedule.split(start..start.saturating_add(line.duration.0)));
        }
    }
}
