//! The flat profile: each function's calls, time and percentiles.

use std::cmp::Reverse;

use fdr_core::Nanos;
use fdr_core::watched::{RunFunction, RunSplit};
use rustc_hash::FxHashMap;

use super::histogram::Distribution;
use super::part::Part;
use super::tallies::Tallies;
pub use super::tallies::Tasks;
use crate::error::Result;
use crate::model::{Function, FunctionIndex, Recording, Split};
use crate::open::Contents;
use crate::stack::Waits;

/// What each function cost.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// The time in outermost calls, summed over threads. The self times of all functions add up to it.
    pub total: Nanos,
    /// The waits within that.
    pub split: Split,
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
    /// The waits within its total.
    pub split: Split,
    /// Those within its self time.
    pub self_split: Split,
    /// The calls that its durations are over.
    pub timed_calls: u64,
    /// Over the calls whose entry and exit are both in the log, if any, and if the function was not timed by a
    /// [coarse clock](Function::is_coarse).
    pub durations: Option<Durations>,
    /// Those of a function that was, by [`Quantile`], as far as that clock can tell.
    estimates: [Option<Nanos>; 5],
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
    /// Calls that [include a tail call](crate::Frame::includes_tail_call). If there are any, its times are upper bounds.
    pub calls_with_tail: u64,
    /// Such calls among its callees. If there are any, its self time is a lower bound.
    pub callees_with_tail: u64,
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

/// One of the [`Durations`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantile {
    /// The shortest.
    Min,
    /// The median.
    P50,
    /// The 90th percentile.
    P90,
    /// The 99th percentile.
    P99,
    /// The longest.
    Max,
}

impl Durations {
    fn all(self) -> [Nanos; 5] {
        [self.min, self.p50, self.p90, self.p99, self.max]
    }

    /// Those that are long enough for the coarse clocks to know, given that they are over so many `calls`.
    fn known_by(self, contents: &Contents, calls: u64) -> [Option<Nanos>; 5] {
        let mut known = self.all().map(Some);
        let threads = contents.threads().len() as u64;
        for clock in contents.coarse_clocks() {
            for (duration, calls) in known.iter_mut().zip([1, calls, calls, calls, 1]) {
                duration.take_if(|duration| !clock.knows(*duration, calls, threads));
            }
        }
        known
    }
}

impl FunctionProfile {
    /// One of its [durations](Self::durations). For a function that was timed by a [coarse clock](Function::is_coarse)
    /// it is right to within a tick, and there is none unless it is some ticks long.
    pub fn duration(&self, quantile: Quantile) -> Option<Nanos> {
        self.durations
            .map_or(self.estimates[quantile as usize], |all| Some(all.all()[quantile as usize]))
    }
}

/// Adds up the sums of workers, or those of Run blocks, by function.
#[derive(Default)]
pub(crate) struct Sums {
    rows: FxHashMap<FunctionIndex, Row>,
    pub tasks: FxHashMap<FunctionIndex, Tasks>,
}

#[derive(Default)]
struct Row {
    calls: [u64; 5],
    jumps: [u64; 2],
    total: u64,
    own: u64,
    extremes: Option<[u64; 2]>,
    split: Split,
    own_split: Split,
    distribution: Distribution,
}

impl Sums {
    /// Unless it `has_waits`, the function's splits are unknown.
    pub fn add(
        &mut self,
        function: FunctionIndex,
        sums: &RunFunction,
        has_waits: bool,
        buckets: impl Iterator<Item = (u16, u64)>,
    ) {
        let row = self.rows.entry(function).or_default();
        for (sum, calls) in
            row.calls.iter_mut().zip(sums.calls).chain(row.jumps.iter_mut().zip(sums.jumps))
        {
            *sum = sum.saturating_add(calls.get());
        }
        let (total, own) = (sums.total.get(), sums.own.get());
        row.total = row.total.saturating_add(total);
        row.own = row.own.saturating_add(own);
        let split = |parts: RunSplit, whole| {
            if has_waits { Split(parts.map(Into::into)) } else { Split::all_unknown(whole) }
        };
        row.split += split(sums.split, total);
        row.own_split += split(sums.own_split, own);
        if let [min, max] = sums.extremes.map(u64::from)
            && min <= max
        {
            row.extremes = Some(
                row.extremes.map_or([min, max], |[least, most]| [least.min(min), most.max(max)]),
            );
        }
        for (number, count) in buckets {
            row.distribution.add(number, count);
        }
    }

    /// Adds the calls that have a count and are not in the sums, as ones that took no time.
    pub fn add_thinned(&mut self, functions: &[Function]) {
        for function in functions.iter().filter(|function| function.calls > 0) {
            let row = self.rows.entry(function.index).or_default();
            if let thinned @ 1.. = function.calls.saturating_sub(row.calls[0]) {
                row.calls[0] = function.calls;
                row.distribution.add(0, thinned);
                row.extremes = Some([0, row.extremes.map_or(0, |[_, most]| most)]);
            }
        }
    }

    /// For each function, how often each duration occurred.
    pub fn distributions(&self) -> impl Iterator<Item = (FunctionIndex, &Distribution)> {
        self.rows.iter().map(|(&function, row)| (function, &row.distribution))
    }

    /// One function's row. `is_filtered` says whether any calls were taken back.
    fn row(
        &mut self,
        contents: &Contents,
        function: &Function,
        is_filtered: bool,
    ) -> FunctionProfile {
        let row = self.rows.remove(&function.index).unwrap_or_default();
        let [recorded_calls, inferred_calls, open_calls, unwound_calls, switched_off_calls] =
            row.calls;
        let may_lack_calls = recorded_calls < function.calls || !function.exact;
        let (mut durations, timed_calls) = (row.durations(), row.distribution.count());
        let estimates = durations
            .take_if(|_| function.is_coarse)
            .map(|all| all.known_by(contents, timed_calls));
        FunctionProfile {
            function: function.index,
            recorded_calls,
            timed_calls,
            lacks_short_calls: is_filtered && !function.is_async() && may_lack_calls,
            total: Nanos(row.total),
            self_time: Nanos(row.own),
            split: row.split.at_most(row.total),
            self_split: row.own_split.at_most(row.own),
            durations,
            estimates: estimates.unwrap_or_default(),
            inferred_calls,
            open_calls,
            unwound_calls,
            switched_off_calls,
            calls_with_tail: row.jumps[0],
            callees_with_tail: row.jumps[1],
            tasks: self.tasks.remove(&function.index).or(function.is_async().then(Tasks::default)),
        }
    }

    pub fn finish(mut self, contents: &Contents) -> Profile {
        // Under a filter of threads or time, a function that only has a count is beside the point.
        let counts_suffice = !contents.options.narrows_records() || !contents.has_times();
        let is_filtered = contents.recordings().iter().any(Recording::lacks_short_calls);
        let mut profile = Profile::default();
        for function in &contents.functions {
            let row = self.row(contents, function, is_filtered);
            profile.total.0 = profile.total.0.saturating_add(row.self_time.0);
            profile.split += row.self_split;
            let has_frames = row.recorded_calls > 0 || row.inferred_calls > 0 || row.total.0 > 0;
            let has_records = has_frames || row.timed_calls > 0;
            if function.selected && (has_records || counts_suffice && function.calls > 0) {
                profile.functions.push(row);
            }
        }
        profile
            .functions
            .sort_by_key(|row| Reverse((row.total, contents.function(row.function).calls)));
        profile
    }
}

impl Row {
    fn durations(&self) -> Option<Durations> {
        let [min, max] = self.extremes?;
        let at = |percent| Some(Nanos(self.distribution.percentile(percent)?.clamp(min, max)));
        Some(Durations {
            min: Nanos(min),
            p50: at(50)?,
            p90: at(90)?,
            p99: at(99)?,
            max: Nanos(max),
        })
    }
}

pub(crate) fn profile(contents: &Contents) -> Result<Profile> {
    Ok(sums(contents, &Part::default())?.finish(contents))
}

pub(crate) fn sums(contents: &Contents, part: &Part) -> Result<Sums> {
    let workers = part.replay(
        contents,
        || Waits::new(Tallies::new(contents.functions.len())),
        |worker, chunk| worker.follow(contents.waits_of(chunk.sequence)),
    )?;
    let mut sums = Sums::default();
    for Waits { visitor: tallies, .. } in workers {
        let mut buckets = Vec::new();
        let functions: Vec<_> =
            tallies.sums(|number, count| buckets.push((number, count))).collect();
        let mut buckets = buckets.into_iter();
        for one in functions {
            let own = buckets.by_ref().take(one.buckets.get() as usize);
            sums.add(FunctionIndex(one.function.get()), &one, contents.has_waits(), own);
        }
        for (function, tasks) in &tallies.tasks {
            sums.tasks.entry(*function).or_default().add(tasks);
        }
    }
    Ok(sums)
}
