//! Sums up calls by function, for the flat profile and for folding.

use bytemuck::{Pod, Zeroable};
use fdr_core::Nanos;
use fdr_core::watched::RunFunction;
use rustc_hash::FxHashMap;

use super::histogram::{Histogram, Pages};
use crate::model::{Call, Ending, Frame, FunctionIndex, Outcome, Slice, Split, Task};
use crate::stack::Visitor;

/// Sums over the ended calls of an async function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tasks {
    /// How many there are.
    pub ended: u64,
    /// How many of them were dropped unfinished.
    pub dropped: u64,
    /// The time from each first poll to the end.
    pub wall: Nanos,
    /// The time inside polls.
    pub busy: Nanos,
    /// The number of polls.
    pub polls: u64,
}

impl Tasks {
    pub(super) fn add(&mut self, other: &Tasks) {
        self.ended += other.ended;
        self.dropped += other.dropped;
        self.wall.0 = self.wall.0.saturating_add(other.wall.0);
        self.busy.0 = self.busy.0.saturating_add(other.busy.0);
        self.polls = self.polls.saturating_add(other.polls);
    }
}

/// One function in one worker. All zeros is empty, so the pages of unused ones are never touched.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    /// Its frames on the stack now. An exit changes no neighbour of it: the compiler would load both at once, which
    /// stalls after the entry's store of one.
    active: u64,
    /// The shortest duration with its bits flipped.
    not_min: u64,
    recorded: u64,
    max: u64,
    total: u64,
    own: u64,
    inferred: u64,
    open: u64,
    unwound: u64,
    switched_off: u64,
    /// Its calls that include the time after a tail call, and its callees' calls that do.
    jumps: [u64; 2],
    histogram: Histogram,
    split: Split,
    own_split: Split,
}

pub(crate) struct Tallies {
    tallies: Vec<Tally>,
    pages: Pages,
    pub tasks: FxHashMap<FunctionIndex, Tasks>,
    /// The sum of all waits so far.
    waited: Split,
    /// For each of the outer frames that a wait has fallen into, that sum before the first.
    waited_before: Vec<Split>,
}

impl Tallies {
    pub fn new(functions: usize) -> Tallies {
        Tallies {
            tallies: bytemuck::zeroed_vec(functions),
            pages: Pages::default(),
            tasks: FxHashMap::default(),
            waited: Split::default(),
            waited_before: Vec::new(),
        }
    }

    /// Makes room for this many functions.
    pub fn grow(&mut self, functions: usize) {
        if functions <= self.tallies.len() {
            return;
        }
        let mut more: Vec<Tally> = bytemuck::zeroed_vec(functions.max(2 * self.tallies.len()));
        for (new, old) in more.iter_mut().zip(&self.tallies).filter(|(_, old)| old.is_used()) {
            *new = *old;
        }
        self.tallies = more;
    }

    /// The sums of each function that has any. `add` gets the buckets of each just before.
    pub fn sums<'a>(
        &'a self,
        mut add: impl FnMut(u16, u64) + 'a,
    ) -> impl Iterator<Item = RunFunction> {
        (0_u32..).zip(&self.tallies).filter(|(_, tally)| tally.is_used()).map(
            move |(function, tally)| {
                let mut buckets = 0_u32;
                self.pages.spill(&tally.histogram, |number, count| {
                    buckets += 1;
                    add(number, count);
                });
                let calls =
                    [tally.recorded, tally.inferred, tally.open, tally.unwound, tally.switched_off];
                RunFunction {
                    function: function.into(),
                    buckets: buckets.into(),
                    calls: calls.map(Into::into),
                    jumps: tally.jumps.map(Into::into),
                    total: tally.total.into(),
                    own: tally.own.cast_signed().max(0).cast_unsigned().into(),
                    extremes: [(!tally.not_min).into(), tally.max.into()],
                    split: tally.split.0.map(Into::into),
                    own_split: tally.own_split.0.map(Into::into),
                }
            },
        )
    }

    /// Takes the top frame's share of the waits, before that leaves the stack.
    #[inline]
    fn settle(&mut self, stack: &[Frame]) {
        if self.waited_before.len() == stack.len()
            && let (Some(before), Some(frame)) = (self.waited_before.pop(), stack.last())
        {
            let tally = &mut self.tallies[frame.function.get()];
            if tally.active == 1 {
                tally.split += self.waited - before;
            }
        }
    }
}

impl Tally {
    fn is_used(&self) -> bool {
        let Tally { recorded, total, own, not_min, inferred, open, unwound, switched_off, .. } =
            *self;
        recorded | total | own | not_min | inferred | open | unwound | switched_off != 0
            || self.split != Split::default()
            || self.jumps != [0; 2]
    }

    #[inline(always)]
    fn measure(&mut self, pages: &mut Pages, duration: u64) {
        if duration < !self.not_min || duration > self.max {
            std::hint::cold_path();
            self.not_min = self.not_min.max(!duration);
            self.max = self.max.max(duration);
        }
        pages.record(&mut self.histogram, duration);
    }

    /// Sums wrap only after centuries, so only in a log that makes no sense.
    #[inline(always)]
    fn leave(&mut self, total: u64, own: u64) {
        self.active -= 1;
        self.own = self.own.wrapping_add(own);
        if self.active == 0 {
            self.total = self.total.wrapping_add(total);
        }
    }
}

impl Visitor for Tallies {
    const TAKES_FAST_PATH: bool = true;

    #[inline(always)]
    fn fast_entry(&mut self, function: FunctionIndex) {
        self.tallies[function.get()].active += 1;
    }

    #[inline(always)]
    fn fast_exit(&mut self, function: FunctionIndex, total: u64, own: u64) {
        let tally = &mut self.tallies[function.get()];
        tally.recorded += 1;
        tally.leave(total, own);
        tally.measure(&mut self.pages, total);
    }

    fn restore(&mut self, stack: &[Frame]) {
        for frame in stack {
            self.fast_entry(frame.function);
        }
    }

    fn release(&mut self, stack: &[Frame]) {
        for (depth, frame) in stack.iter().enumerate().rev() {
            self.settle(&stack[..=depth]);
            self.tallies[frame.function.get()].active -= 1;
        }
    }

    fn wait(&mut self, stack: &[Frame], split: Split) {
        self.waited_before.resize(stack.len(), self.waited);
        self.waited += split;
        if let Some(frame) = stack.last() {
            self.tallies[frame.function.get()].own_split += split;
        }
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if let Some(frame) = stack.last() {
            self.fast_entry(frame.function);
        }
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.settle(stack);
        if let Some(frame) = stack.last() {
            self.tallies[frame.function.get()].leave(slice.total.0, slice.self_time.0);
        }
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let frame = call.frame;
        if frame.includes_tail_call() {
            self.tallies[frame.function.get()].jumps[0] += 1;
            if let Some(caller) = call.callers.last() {
                self.tallies[caller.function.get()].jumps[1] += 1;
            }
        }
        let tally = &mut self.tallies[frame.function.get()];
        tally.recorded += u64::from(frame.is_counted());
        tally.inferred += u64::from(frame.is_inferred());
        match call.ending {
            Ending::Returned | Ending::TailCall => {}
            Ending::Open => tally.open += 1,
            Ending::Unwound | Ending::Panicked => tally.unwound += 1,
            Ending::SwitchedOff => tally.switched_off += 1,
        }
        if !call.is_exact() || frame.poll().is_some() {
            return;
        }
        let Some(precise) = frame.precise_times() else {
            return tally.measure(&mut self.pages, call.duration().0);
        };
        let duration = precise.end.0 - precise.start.0;
        tally.measure(&mut self.pages, duration);
        if !frame.is_resumed() {
            // Its pop adds its time by the coarse clock. Its callees keep theirs, so its own may be negative for a while.
            let correction = duration.wrapping_sub(call.total.0);
            tally.own = tally.own.wrapping_add(correction);
            if tally.active == 1 {
                tally.total = tally.total.wrapping_add(correction);
            }
        }
    }

    fn task(&mut self, task: &Task) {
        let wall = Nanos(task.end.0 - task.start.0);
        let dropped = u64::from(task.outcome == Outcome::Dropped);
        let one = Tasks { ended: 1, dropped, wall, busy: task.busy, polls: task.polls };
        self.tasks.entry(task.function).or_default().add(&one);
        self.tallies[task.function.get()].measure(&mut self.pages, wall.0);
    }
}
