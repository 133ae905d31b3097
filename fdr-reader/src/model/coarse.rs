//! What a recording with a coarse clock knows of its times.

use std::ops::Range;

use fdr_core::Nanos;

/// The clock of a recording that was made with `--clock coarse`.
///
/// A record has the time of the clock's last tick. So a call's duration is right to within a tick, most calls seem to
/// take no time, and sums are estimates, as a sampler's are. Counts and order are exact.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CoarseClock {
    /// The length of a tick.
    pub resolution: Nanos,
    /// How many ticks came half a tick late or more.
    pub late_ticks: u64,
    /// The longest time for which the clock stood still, if any did.
    pub longest_stop: Nanos,
    /// The latest of those times, in order. A record with a time in one may be from as late as its end.
    pub stops: Vec<Range<Nanos>>,
    /// The last tick in a live log whose clock was ticking. Records with that time may be from any later one.
    pub last_tick: Option<Nanos>,
}

impl CoarseClock {
    /// Whether a record with this time may be off by more than a tick.
    pub fn was_late_at(&self, time: Nanos) -> bool {
        match self.stops.partition_point(|stop| stop.start <= time).checked_sub(1) {
            Some(last) => time < self.stops[last].end,
            None => self.late_ticks > self.stops.len() as u64,
        }
    }

    /// The shortest duration that says something of a call. If it is a percentile, that is over so many `calls`.
    pub(crate) fn least_known(&self, calls: u64) -> Nanos {
        let resolution = self.resolution.0;
        // A late tick changes a few calls, which cannot move a percentile of many.
        let stop = if calls / 100 < self.late_ticks { self.longest_stop.0 } else { 0 };
        Nanos((resolution.saturating_mul(5) / 2).max(stop.saturating_add(resolution)))
    }
}

/// How far the times of a single call can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// They are from the precise clock.
    Precise,
    /// They are from a [`CoarseClock`], and right to within a tick.
    Coarse,
    /// They are from one that was late then, or may have been.
    Late,
}

impl Timing {
    /// That of records with these times, in a recording that may have a coarse clock.
    pub(crate) fn by(
        clock: Option<&CoarseClock>,
        times: impl IntoIterator<Item = Nanos>,
    ) -> Timing {
        match clock {
            None => Timing::Precise,
            Some(clock) if times.into_iter().any(|time| clock.was_late_at(time)) => Timing::Late,
            Some(_) => Timing::Coarse,
        }
    }

    /// The name that JSON has.
    pub fn name(self) -> &'static str {
        match self {
            Self::Precise => "precise",
            Self::Coarse => "coarse",
            Self::Late => "late",
        }
    }
}
