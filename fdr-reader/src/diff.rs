//! What changed between two logs. Functions match by name, since the builds usually differ.

use std::collections::BTreeMap;

use fdr_core::Nanos;
use fdr_core::header::Mode;
use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::log::Log;
use crate::model::{Recording, Split, Time, WaitKind};
use crate::query::profile::{Durations, FunctionProfile, Profile, Quantile};

/// One function in two logs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Change {
    /// Its name, or its [label](Log::label) if both logs have that.
    pub name: String,
    /// In the first log.
    pub before: Figures,
    /// In the second.
    pub after: Figures,
}

/// What one log says of the functions with one name. All zeros if they were not called.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Figures {
    /// Their calls over the whole run.
    pub calls: u64,
    /// Whether `calls` is a lower bound.
    pub is_inexact: bool,
    /// Their calls whose entry is in the log.
    pub recorded_calls: u64,
    /// Their time, callees included.
    pub total: Nanos,
    /// Their time outside their callees.
    pub self_time: Nanos,
    /// The waits within their total.
    pub split: Split,
    /// Those of the function with the most recorded calls.
    pub durations: Option<Durations>,
    /// As in [`FunctionProfile::lacks_short_calls`].
    pub lacks_short_calls: bool,
    /// Whether their times are estimates by a [coarse clock](crate::CoarseClock).
    pub is_coarse: bool,
    /// The median and the 99th percentile of that function, as far as they are known.
    percentiles: [Option<Nanos>; 2],
}

/// A figure to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// [`Figures::calls`].
    Calls,
    /// [`Figures::total`].
    Total,
    /// [`Figures::self_time`].
    SelfTime,
    /// The median duration.
    P50,
    /// The 99th percentile of the duration.
    P99,
    /// The part of the total on a core.
    Cpu,
    /// That asleep.
    Blocked,
    /// That for which others had the core.
    Preempted,
}

impl Metric {
    /// Whether a log has this figure for its whole run. Sums of time need every record.
    pub fn is_whole_in(self, log: &Log) -> bool {
        let recordings = || log.recordings().iter();
        let timed = recordings().all(|one| one.mode != Mode::Count);
        match self {
            Self::Calls => recordings().all(|one| one.has_all_counts && one.has_counters),
            Self::P50 | Self::P99 => timed,
            // Any function's self time may hold calls that were taken back.
            Self::SelfTime if recordings().any(|one| one.lacks_short_calls()) => false,
            Self::Cpu | Self::Blocked | Self::Preempted => {
                recordings().all(Recording::has_waits) && Self::Total.is_whole_in(log)
            }
            Self::Total | Self::SelfTime => {
                let is_whole =
                    |one: &Recording| one.has_all_ends && one.missing.overwritten_events == 0;
                timed && recordings().all(is_whole)
            }
        }
    }
}

impl Figures {
    /// One figure, in calls or nanoseconds. A percentile needs a whole recorded call, and a part of the
    /// total a split that is known.
    pub fn get(&self, metric: Metric) -> Option<u64> {
        match metric {
            Metric::Calls => Some(self.calls),
            Metric::Total => Some(self.total.0),
            Metric::SelfTime => Some(self.self_time.0),
            Metric::P50 => self.percentiles[0].map(|time| time.0),
            Metric::P99 => self.percentiles[1].map(|time| time.0),
            Metric::Cpu => self.split.is_known().then(|| self.split.weigh(Time::Cpu, self.total).0),
            Metric::Blocked => self.split.known(WaitKind::Blocked).map(|time| time.0),
            Metric::Preempted => self.split.known(WaitKind::Preempted).map(|time| time.0),
        }
    }
}

impl Change {
    /// The figure before and after, if they can be compared: a function that was off has no sums,
    /// and one that lacks its short calls has no times.
    pub fn pair(&self, metric: Metric) -> Option<(u64, u64)> {
        let biased = self.before.lacks_short_calls || self.after.lacks_short_calls;
        if biased && metric != Metric::Calls {
            return None;
        }
        let exact = !self.before.is_inexact && !self.after.is_inexact;
        if !exact && !matches!(metric, Metric::P50 | Metric::P99) {
            return None;
        }
        self.before.get(metric).zip(self.after.get(metric))
    }

    /// By how many percent the figure grew: negative if it fell, and infinite if it was zero.
    pub fn percent(&self, metric: Metric) -> Option<f64> {
        let (before, after) = self.pair(metric)?;
        if before == after {
            return Some(0.0);
        }
        Some((after as f64 - before as f64) * 100.0 / before as f64)
    }

    /// Whether the figure grew by more than `percent`, and, if it is a time, by `least` over all calls.
    pub fn exceeds(&self, metric: Metric, percent: f64, least: Nanos) -> bool {
        let Some((before, after)) = self.pair(metric) else { return false };
        let cost = match metric {
            Metric::Calls => u64::MAX,
            Metric::P50 | Metric::P99 => {
                after.saturating_sub(before).saturating_mul(self.after.calls)
            }
            _ => after.saturating_sub(before),
        };
        cost >= least.0 && self.percent(metric).is_some_and(|grown| grown > percent)
    }
}

/// Compares the selected functions that ran in either log. The result is sorted by name.
pub fn diff(before: &Log, after: &Log) -> Result<Vec<Change>> {
    fn labels<'a>(log: &'a Log, profile: &Profile) -> FxHashSet<&'a str> {
        profile.functions.iter().map(|row| log.label(row.function)).collect()
    }
    let sides = [(before, before.profile()?), (after, after.profile()?)];
    let shared = &labels(before, &sides[0].1) & &labels(after, &sides[1].1);
    let mut figures = BTreeMap::<&str, [Figures; 2]>::new();
    for (side, (log, profile)) in sides.iter().enumerate() {
        let mut rows: Vec<&FunctionProfile> = profile.functions.iter().collect();
        rows.sort_by_key(|row| row.recorded_calls);
        for row in rows {
            let function = log.function(row.function);
            let label = log.label(row.function);
            let name = if shared.contains(label) { label } else { function.name() };
            let sum = &mut figures.entry(name).or_default()[side];
            sum.calls = sum.calls.saturating_add(function.calls);
            sum.is_inexact |= !function.exact;
            sum.lacks_short_calls |= row.lacks_short_calls;
            sum.recorded_calls += row.recorded_calls;
            sum.total.0 = sum.total.0.saturating_add(row.total.0);
            sum.self_time.0 = sum.self_time.0.saturating_add(row.self_time.0);
            sum.split += row.split;
            sum.is_coarse |= function.is_coarse();
            if row.timed_calls > 0 {
                sum.durations = row.durations;
                sum.percentiles =
                    [Quantile::P50, Quantile::P99].map(|quantile| row.duration(quantile));
            }
        }
    }
    // A function that was not traced in one log has no row there, and has not fallen to zero.
    for (side, (log, _)) in sides.iter().enumerate() {
        for function in log.functions().iter().filter(|one| !one.exact && one.calls == 0) {
            if let Some(both) = figures.get_mut(function.name()) {
                both[side].is_inexact = true;
            }
        }
    }
    let change =
        |(name, [before, after]): (&str, [Figures; 2])| Change { name: name.into(), before, after };
    Ok(figures.into_iter().map(change).collect())
}
