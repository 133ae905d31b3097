//! Combines the counters of one recording's dumps, snapshots and log, so that no call counts twice.
//!
//! A part's counters stand for the time from its last clearing to its end. Only parts whose times do
//! not overlap add up, and each count is the highest sum that such parts give.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fdr_core::block::BlockKind;
use fdr_core::header::Mode;

use crate::Missing;
use crate::format::native::RawLog;
use crate::open::tables::Counts;

/// What was counted in some stretch of time.
#[derive(Clone, Default)]
pub(crate) struct Interval {
    pub counts: Counts,
    pub missing: Missing,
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

/// The counters of one recording's parts.
pub(crate) struct Intervals {
    /// By the latest tick that they may have counted, and the first.
    rounds: BTreeMap<(u64, u64), Interval>,
    times: Vec<Range<u64>>,
    /// If the parts do not say when they end, each is taken to end at the next of these.
    clearings: BTreeSet<u64>,
}

impl Intervals {
    pub fn new(parts: &[&RawLog]) -> Self {
        let endless = parts.iter().all(|part| {
            part.header.mode() == Some(Mode::Count) && part.header.window_end.get() == u64::MAX
        });
        let clearings = parts.iter().filter(|_| endless).map(|part| part.header.cleared_at.get());
        Intervals { rounds: BTreeMap::new(), times: Vec::new(), clearings: clearings.collect() }
    }

    pub fn add(&mut self, part: &RawLog, counts: Counts, missing: Missing) {
        let start = part.header.cleared_at.get();
        let next = self.clearings.range(start.saturating_add(1)..).next().copied();
        let end = next.unwrap_or(part.header.window_end.get()).max(start);
        // A snapshot's counters are read when it is saved, at an unknown time after its window.
        let is_snapshot = part.header.window_start.get() > start
            || part.tables.iter().any(|(kind, _)| *kind == BlockKind::TRIGGER);
        let reach = if is_snapshot { u64::MAX } else { end };
        let round = Interval { counts, missing, length: end - start };
        self.rounds.entry((reach, start)).or_default().combine(&round, u64::max);
        self.times.push(start..end);
    }

    /// Undoes the end at the next clearing for a round that has at least the counts of all later
    /// ones, since it may be the whole log.
    fn doubt_guessed_ends(&mut self) {
        let mut later = Counts::default();
        for ((mut reach, start), round) in std::mem::take(&mut self.rounds).into_iter().rev() {
            let mut excess = later.clone();
            excess.combine(&round.counts, u64::saturating_sub);
            let is_empty = |counts: &Counts| counts.0.iter().all(|&count| count == 0);
            if is_empty(&excess) && !is_empty(&later) {
                (reach, later) = (u64::MAX, Counts::default());
            }
            later.combine(&round.counts, u64::saturating_add);
            self.rounds.insert((reach, start), round);
        }
    }

    /// The counts, and whether they stand for all the time that the parts do. If not, they are
    /// lower bounds.
    pub fn total(mut self) -> (Interval, bool) {
        if !self.clearings.is_empty() {
            self.doubt_guessed_ends();
        }
        // For each reach, the best of what ends by then.
        let mut best = Vec::<(u64, Interval)>::new();
        for ((reach, start), mut round) in self.rounds {
            if let Some((_, before)) = best[..best.partition_point(|at| at.0 <= start)].last() {
                round.combine(before, u64::saturating_add);
            }
            if let Some((_, without)) = best.last() {
                round.combine(without, u64::max);
            }
            best.pop_if(|last| last.0 == reach);
            best.push((reach, round));
        }
        self.times.sort_unstable_by_key(|time| time.start);
        let (mut covered, mut until) = (0, 0);
        for time in self.times {
            covered += time.end.saturating_sub(time.start.max(until));
            until = time.end.max(until);
        }
        let total = best.pop().unwrap_or_default().1;
        let is_whole = total.length == covered;
        (total, is_whole)
    }
}
