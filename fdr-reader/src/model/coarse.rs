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

    /// Whether a duration is too short to say something of a call, even if no tick was late.
    pub(crate) fn is_too_short(&self, duration: Nanos) -> bool {
        duration.0 < self.resolution.0.saturating_mul(5) / 2
    }

    /// Whether a duration says something, as a percentile of so many `calls` on so many `threads`.
    pub(crate) fn knows(&self, duration: Nanos, calls: u64, threads: u64) -> bool {
        if self.is_too_short(duration) {
            return false;
        }
        let listed = self.stops.iter().map(|stop| stop.end.0.saturating_sub(stop.start.0));
        let unlisted = self.late_ticks.saturating_sub(self.stops.len() as u64);
        let stopped =
            listed.fold(unlisted.saturating_mul(self.longest_stop.0), u64::saturating_add);
        // The calls of this length that may seem to have taken no time. A few cannot move a percentile of many.
        let flattened = (stopped / duration.0.max(1)).saturating_mul(threads);
        calls / 100 >= self.late_ticks.saturating_add(flattened)
            || duration.0 >= self.longest_stop.0.saturating_add(self.resolution.0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_unknown_if_a_stop_may_have_hidden_enough_calls() {
        let millis = |millis: u64| Nanos(millis * 1_000_000);
        let stopped_for = |length| CoarseClock {
            resolution: millis(1),
            late_ticks: 1,
            longest_stop: millis(length),
            stops: Vec::from([millis(0)..millis(length)]),
            last_tick: None,
        };
        assert!(stopped_for(10).knows(millis(4), 500, 1));
        assert!(!stopped_for(10).knows(millis(4), 500, 8));
        assert!(!stopped_for(2000).knows(millis(4), 500, 1));
        assert!(stopped_for(2000).knows(millis(3000), 1, 1));
        assert!(!stopped_for(10).knows(millis(2), 500, 1));
    }
}
