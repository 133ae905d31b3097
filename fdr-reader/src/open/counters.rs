//! Combines the counters of one recording's dumps, snapshots and log, so that no call counts twice.
//!
//! Each one's counters stand for an *interval*: the time from its last clearing to its end. Only
//! intervals that do not overlap add up, and each count is the highest sum that such intervals give.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fdr_core::block::BlockKind;
use fdr_core::header::Mode;

use crate::error::Result;
use crate::format::{Files, RawLog};
use crate::model::Missing;

/// What the counters of one recording say.
pub(super) struct Counters {
    /// By function id. The one at 0 is no function's.
    pub calls: Vec<u64>,
    pub missing: Missing,
    /// No log lacks its counters.
    pub are_present: bool,
    /// They stand for all the time that the logs do. If not, they are lower bounds.
    pub cover_all: bool,
}

pub(super) fn read(files: &Files, logs: &[&RawLog]) -> Result<Counters> {
    let mut intervals = Intervals::new(logs);
    let mut are_present = true;
    for log in logs {
        let mut counts = Counts::sum(files, log, BlockKind::COUNTERS)?;
        if log.lost_tables && log.header.cleared_at.get() != 0 {
            // Without all of its baselines a count could be too high.
            counts = Counts::default();
        }
        if log.lost_tables || counts.0.is_empty() {
            are_present = false;
        }
        counts.combine(&Counts::sum(files, log, BlockKind::BASELINE)?, u64::saturating_sub);
        intervals.add(log, counts);
    }
    let covered = intervals.covered();
    let total = intervals.total();
    let cover_all = total.length == covered;
    Ok(Counters { calls: total.counts.0, missing: total.missing, are_present, cover_all })
}

/// Combines other counts in the same way, which `read` gives for each log. Also says whether they stand for all the
/// time that the logs do.
pub(super) fn combine(
    logs: &[&RawLog],
    mut read: impl FnMut(&RawLog) -> Result<Vec<u64>>,
) -> Result<(Vec<u64>, bool)> {
    let mut intervals = Intervals::new(logs);
    for log in logs {
        intervals.add(log, Counts(read(log)?));
    }
    let covered = intervals.covered();
    let total = intervals.total();
    Ok((total.counts.0, total.length == covered))
}

/// A count for each function id. The one at 0 is of filtered events.
#[derive(Clone, Default)]
struct Counts(Vec<u64>);

impl Counts {
    /// The sum of a log's Counters blocks, or of its Baseline blocks.
    fn sum(files: &Files, log: &RawLog, kind: BlockKind) -> Result<Self> {
        let mut sum = Counts::default();
        for block in log.tables_of(kind) {
            sum.combine(&Counts::parse(&files.body(block)?), u64::saturating_add);
        }
        Ok(sum)
    }

    fn parse(body: &[u8]) -> Self {
        let words = body.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mut counts: Vec<_> = words.collect();
        // The count for id 0 means nothing, and the filtered events before it take its index.
        if counts.len() > 1 {
            counts.remove(1);
        }
        Counts(counts)
    }

    /// Combines these counts with `other`, which may be longer.
    fn combine(&mut self, other: &Counts, with: fn(u64, u64) -> u64) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own = with(*own, *other);
        }
    }

    fn is_zero(&self) -> bool {
        self.0.iter().all(|&count| count == 0)
    }

    fn are_at_least(&self, other: &Counts) -> bool {
        let mut excess = other.clone();
        excess.combine(self, u64::saturating_sub);
        excess.is_zero()
    }
}

/// What was counted in some time.
#[derive(Clone, Default)]
struct Interval {
    counts: Counts,
    missing: Missing,
    /// For how many ticks.
    length: u64,
}

impl Interval {
    fn combine(&mut self, other: &Interval, with: fn(u64, u64) -> u64) {
        self.counts.combine(&other.counts, with);
        self.missing = self.missing.combine(other.missing, with);
        self.length = with(self.length, other.length);
    }
}

struct Intervals {
    /// By the latest tick that they may have counted, their *reach*, and then by the first.
    by_reach: BTreeMap<(u64, u64), Interval>,
    times: Vec<Range<u64>>,
    /// If the logs do not say when they end, each is taken to end at the next of these.
    clearings: BTreeSet<u64>,
}

impl Intervals {
    fn new(logs: &[&RawLog]) -> Self {
        let lacks_end = |log: &&RawLog| {
            log.header.mode() == Some(Mode::Count) && log.header.window_end.get() == u64::MAX
        };
        let mut clearings = BTreeSet::new();
        if logs.iter().all(lacks_end) {
            clearings.extend(logs.iter().map(|log| log.header.cleared_at.get()));
        }
        Intervals { by_reach: BTreeMap::new(), times: Vec::new(), clearings }
    }

    fn add(&mut self, log: &RawLog, counts: Counts) {
        let start = log.header.cleared_at.get();
        let next = self.clearings.range(start.saturating_add(1)..).next().copied();
        let end = next.unwrap_or(log.header.window_end.get()).max(start);
        // A snapshot's counters are read when it is saved, at an unknown time after its window.
        let has_trigger = log.tables_of(BlockKind::TRIGGER).next().is_some();
        let is_snapshot = log.header.window_start.get() > start || has_trigger;
        let reach = if is_snapshot { u64::MAX } else { end };
        let totals = log.header.totals;
        let missing = Missing {
            lost_events: totals.lost_events.get(),
            overwritten_events: totals.overwritten_events.get(),
            filtered_events: counts.0.first().copied().unwrap_or(0),
            uncounted_calls: totals.uncounted_calls.get(),
            skipped_triggers: totals.skipped_triggers.get(),
        };
        let interval = Interval { counts, missing, length: end - start };
        self.by_reach.entry((reach, start)).or_default().combine(&interval, u64::max);
        self.times.push(start..end);
    }

    /// The ticks that lie in any interval.
    fn covered(&mut self) -> u64 {
        self.times.sort_unstable_by_key(|time| time.start);
        let mut covered = 0;
        let mut until = 0;
        for time in &self.times {
            covered += time.end.saturating_sub(time.start.max(until));
            until = time.end.max(until);
        }
        covered
    }

    /// Undoes the end at the next clearing for an interval that has at least the counts of all later
    /// ones, since it may be the whole log.
    fn doubt_guessed_ends(&mut self) {
        let mut later = Counts::default();
        for ((mut reach, start), interval) in std::mem::take(&mut self.by_reach).into_iter().rev() {
            if interval.counts.are_at_least(&later) && !later.is_zero() {
                reach = u64::MAX;
                later = Counts::default();
            }
            later.combine(&interval.counts, u64::saturating_add);
            self.by_reach.insert((reach, start), interval);
        }
    }

    fn total(mut self) -> Interval {
        if !self.clearings.is_empty() {
            self.doubt_guessed_ends();
        }
        // For each reach, the best of what ends by then.
        let mut best = Vec::<(u64, Interval)>::new();
        for ((reach, start), mut interval) in self.by_reach {
            let ended = best.partition_point(|(reach, _)| *reach <= start);
            if let Some((_, before)) = best[..ended].last() {
                interval.combine(before, u64::saturating_add);
            }
            if let Some((_, without)) = best.last() {
                interval.combine(without, u64::max);
            }
            best.pop_if(|(last, _)| *last == reach);
            best.push((reach, interval));
        }
        best.pop().map(|(_, total)| total).unwrap_or_default()
    }
}
