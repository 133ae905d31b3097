//! The flat profile: each function's calls, time and percentiles.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use super::histogram::{Distribution, Histogram, Pages};
use crate::error::Result;
use crate::model::{Call, Ending, Frame, Function, FunctionIndex, Outcome, Recording, Slice, Task};
use crate::open::Contents;
use crate::stack::Visitor;

/// What each function cost.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// The time in outermost calls, summed over threads. The self times of all functions add up to it.
    pub total: Nanos,
    /// The selected functions that have a count or a record, the highest total first.
    pub functions: Vec<FunctionProfile>,
}

/// What the records say of one function. [`Function::calls`](crate::Function::calls) has its count.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionProfile {
    /// Which.
    pub function: FunctionIndex,
    /// The calls whose entry is in the log.
    pub recorded_calls: u64,
    /// Its time on the stack. Time inside a recursive call counts once.
    pub total: Nanos,
    /// Its time on top of the stack.
    pub self_time: Nanos,
    /// Over the calls whose entry and exit are both in the log, if any.
    pub durations: Option<Durations>,
    /// Whether its calls under the minimum duration may have been taken back. Its minimum and
    /// percentiles are then upper bounds.
    pub lacks_short_calls: bool,
    /// Frames whose entry is not in the log.
    pub inferred_calls: u64,
    /// Frames that were still open at the end.
    pub open_calls: u64,
    /// Frames that a throw, a `longjmp` or a panic left.
    pub unwound_calls: u64,
    /// Frames that lack their exit because the function was off, or may have been.
    pub switched_off_calls: u64,
    /// For an async function, its calls that ended.
    pub tasks: Option<Tasks>,
}

/// How long single calls took. For an async function these are wall times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Durations {
    /// The shortest.
    pub min: Nanos,
    /// The median, within 1%.
    pub p50: Nanos,
    /// The 90th percentile, within 1%.
    pub p90: Nanos,
    /// The 99th percentile, within 1%.
    pub p99: Nanos,
    /// The longest.
    pub max: Nanos,
}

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
    fn add(&mut self, other: &Tasks) {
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
    /// Its frames on the stack now.
    active: u64,
    recorded: u64,
    total: u64,
    own: u64,
    /// The shortest duration with its bits flipped.
    not_min: u64,
    max: u64,
    inferred: u64,
    open: u64,
    unwound: u64,
    switched_off: u64,
    histogram: Histogram,
}

struct Worker {
    tallies: Vec<Tally>,
    pages: Pages,
    tasks: FxHashMap<FunctionIndex, Tasks>,
}

impl Tally {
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

impl Visitor for Worker {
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
        for frame in stack {
            self.tallies[frame.function.get()].active -= 1;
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
        if let Some(frame) = stack.last() {
            self.tallies[frame.function.get()].leave(slice.total.0, slice.self_time.0);
        }
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let frame = call.frame;
        let tally = &mut self.tallies[frame.function.get()];
        tally.recorded += u64::from(frame.is_counted());
        tally.inferred += u64::from(frame.is_inferred());
        match call.ending {
            Ending::Returned | Ending::TailCall => {}
            Ending::Open => tally.open += 1,
            Ending::Unwound | Ending::Panicked => tally.unwound += 1,
            Ending::SwitchedOff => tally.switched_off += 1,
        }
        if call.is_exact() && frame.poll().is_none() {
            tally.measure(&mut self.pages, call.duration().0);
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

/// One function's row. `is_filtered` says whether any calls were taken back.
fn combine(workers: &[Worker], function: &Function, is_filtered: bool) -> FunctionProfile {
    let tallies = workers.iter().map(|worker| &worker.tallies[function.index.get()]);
    let sum = |field: fn(&Tally) -> u64| tallies.clone().map(field).fold(0, u64::saturating_add);
    let mut tasks = function.is_async.then(Tasks::default);
    for worker in workers {
        if let Some(own) = worker.tasks.get(&function.index) {
            tasks.get_or_insert_default().add(own);
        }
    }
    let recorded_calls = sum(|tally| tally.recorded);
    let may_lack_calls = recorded_calls < function.calls || !function.exact;
    FunctionProfile {
        function: function.index,
        recorded_calls,
        lacks_short_calls: is_filtered && !function.is_async && may_lack_calls,
        total: Nanos(sum(|tally| tally.total)),
        self_time: Nanos(sum(|tally| tally.own)),
        durations: durations(workers, function.index),
        inferred_calls: sum(|tally| tally.inferred),
        open_calls: sum(|tally| tally.open),
        unwound_calls: sum(|tally| tally.unwound),
        switched_off_calls: sum(|tally| tally.switched_off),
        tasks,
    }
}

fn durations(workers: &[Worker], function: FunctionIndex) -> Option<Durations> {
    let mut distribution = Distribution::default();
    let mut min = u64::MAX;
    let mut max = 0;
    for worker in workers {
        let tally = &worker.tallies[function.get()];
        worker.pages.spill(&tally.histogram, &mut distribution);
        min = min.min(!tally.not_min);
        max = max.max(tally.max);
    }
    let at = |percent| Some(Nanos(distribution.percentile(percent)?.clamp(min, max)));
    Some(Durations { min: Nanos(min), p50: at(50)?, p90: at(90)?, p99: at(99)?, max: Nanos(max) })
}

pub(crate) fn profile(contents: &Contents) -> Result<Profile> {
    let workers = contents.index.replay_all(|| Worker {
        tallies: bytemuck::zeroed_vec(contents.functions.len()),
        pages: Pages::default(),
        tasks: FxHashMap::default(),
    })?;
    // Under a filter of threads or time, a function that only has a count is beside the point.
    let counts_suffice = !contents.options.narrows_records() || !contents.has_times();
    let is_filtered = contents.recordings().iter().any(Recording::lacks_short_calls);
    let mut profile = Profile::default();
    for function in &contents.functions {
        let row = combine(&workers, function, is_filtered);
        profile.total.0 = profile.total.0.saturating_add(row.self_time.0);
        let has_frames = row.recorded_calls > 0 || row.inferred_calls > 0 || row.total.0 > 0;
        let has_records = has_frames || row.durations.is_some();
        if function.selected && (has_records || counts_suffice && function.calls > 0) {
            profile.functions.push(row);
        }
    }
    profile
        .functions
        .sort_by_key(|row| Reverse((row.total, contents.function(row.function).calls)));
    Ok(profile)
}
