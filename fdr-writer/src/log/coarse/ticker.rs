//! What a ticker does: it ticks while that pays and it gets a core in time, and otherwise stands by.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use fdr_core::coarse::PARKED;
use fdr_core::{Nanos, Ticks};

use super::CoarseClock;
use crate::log::notices::Notices;
use crate::sys::wait;

/// The longest sleep of a ticker that stands by while the clock is parked.
const IDLE: Duration = Duration::from_secs(1);
/// The same while another ticks, which may die.
const WATCHFUL: Duration = Duration::from_millis(100);
/// How long a ticker that is often late leaves the clock parked.
const REST: Nanos = Nanos(2_000_000_000);
/// It may take this long to wake a thread on a core that is free.
const WAKING: Nanos = Nanos(100_000);

/// How late the recent ticks were. A ticker that waits for the program's core gets it when the program blocks, so the
/// time before that would go to the calls that block.
struct Lateness {
    period: u64,
    allowed: u64,
    excess: u64,
}

impl Lateness {
    /// The periods of excess at which the ticker gives up.
    const MOST_PERIODS: u64 = 4;

    fn new(period: Ticks, waking: Ticks) -> Lateness {
        Lateness { period: period.0, allowed: waking.0.max(period.0 / 16), excess: 0 }
    }

    /// Notes a tick, and says whether too many have been late. A single long stop is marked, and no reason to give up.
    fn is_chronic_with(&mut self, late: Ticks) -> bool {
        self.excess =
            (self.excess + late.0.min(self.period + self.allowed)).saturating_sub(self.allowed);
        let is_chronic = self.excess > Self::MOST_PERIODS * self.period;
        if is_chronic {
            self.excess = 0;
        }
        is_chronic
    }
}

impl CoarseClock<'_> {
    /// Makes the calling thread a ticker, of which any number may stand by. A [wake](Self::wake) must follow a stop.
    ///
    /// `is_stopped` is told whether the thread has been idle, and so has time for a closer look.
    pub fn tick_until_stopped(self, is_stopped: impl Fn(bool) -> bool) {
        wait::be_punctual();
        let (cells, period, rate) = (self.cells, self.log.period, self.log.clock.rate);
        let mut lateness = Lateness::new(self.period(), rate.to_ticks(WAKING));
        // The time of the next tick, if it is this thread's to make.
        let mut due: Option<Ticks> = None;
        let mut rests_until = None;
        // It starts short, since a parent that has forked may be about to end, and its ticker with it.
        let mut patience = Duration::from(rate.to_nanos(self.period()));
        loop {
            // Pairs with the addition in `wake`.
            let requests = cells.requests.load(Acquire);
            let must_stop = is_stopped(due.is_none());
            let now = self.log.clock.now();

            if due.is_some_and(|due| lateness.is_chronic_with(now.since(due))) {
                self.park();
                if rests_until.replace(now.0.saturating_add(rate.to_ticks(REST).0)).is_none() {
                    Notices(self.log).add(format_args!(
                        "the coarse clock's ticker often had to wait for a core, so the clock was parked and saved less time"
                    ));
                }
            } else if due.is_none() {
                self.park_if_late(now);
            } else if must_stop || now.0 > cells.busy_until.load(Relaxed) {
                self.park();
            }
            if must_stop {
                return;
            }

            let stamp = cells.stamp_at(period, now).0;
            let is_rested = rests_until.is_none_or(|until| now.0 > until);
            let starts = is_rested && cells.is_wanted.swap(0, Relaxed) != 0;
            if starts {
                // Another ticker may have done so.
                let _ = cells.stamp.compare_exchange(PARKED, stamp, Relaxed, Relaxed);
            }
            // A cut may have come since.
            let is_ticking =
                (starts || due.is_some()) && self.advance(stamp.max(cells.cut.load(Relaxed)));
            due = is_ticking.then_some(Ticks(now.0 - now.0 % period + period));

            let longest = if cells.stamp.load(Relaxed) == PARKED { IDLE } else { WATCHFUL };
            patience = (patience * 2).min(longest);
            let nap = due.map_or(patience, |due| rate.to_nanos(due.since(now)).into());
            wait::for_change(&cells.requests, requests, nap);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tick at which a ticker gives up, of ticks that are late by these microseconds in turn.
    fn gives_up_at(late: &[u64]) -> Option<usize> {
        let mut lateness = Lateness::new(Ticks(1000), Ticks(100));
        late.iter().cycle().take(10_000).position(|&late| lateness.is_chronic_with(Ticks(late)))
    }

    #[test]
    fn a_ticker_gives_up_only_if_it_is_often_late() {
        assert_eq!(gives_up_at(&[90]), None);
        assert_eq!(gives_up_at(&[[50_000].as_slice(), &[50; 99]].concat()), None);
        assert_eq!(gives_up_at(&[300]), Some(20));
        assert_eq!(gives_up_at(&[50_000]), Some(4));
    }
}
