//! A log's coarse clock: the word that records take their times from, and who keeps it right.
//!
//! The clock is *parked* at first, and threads then round the precise clock down themselves. Once they record so
//! much that this costs more than ticking, they call for a *ticker*, which parks the clock again when they slow down.
//! So an idle program has no wake-ups, and one without a ticker has right times all the same.
//!
//! Whoever replaces a stamp that has lasted too long notes that in the log. A thread looks at each change of buffer,
//! as do tickers that stand by, and parks a clock whose ticker is late or dead.
//! All but [`CoarseClock::tick_until_stopped`] is signal-safe.

mod lateness;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::coarse::{self, LateTick, PARKED};
use fdr_core::{Nanos, Ticks};

use self::lateness::Lateness;
use super::mapped::Mapped;
use super::notices::Notices;
use super::tables::Tables;
use crate::append::stamps::ClockCells;
use crate::sys::wait;

/// The latest late ticks that the log lists.
const LATE_TICKS: usize = 240;
/// So many events save what one tick costs.
const EVENTS_PER_TICK: u64 = 256;
/// The most ticks that events pay for in advance.
const MOST_TICKS_AHEAD: u64 = 64;
/// Stamps after a cut are later by this many ticks, which is a nanosecond or more.
const AFTER_CUT: u64 = 16;
/// The longest sleep of a ticker that stands by while the clock is parked.
const IDLE: Duration = Duration::from_secs(1);
/// The same while another ticks, which may die.
const WATCHFUL: Duration = Duration::from_millis(100);
/// How long a ticker that is often late leaves the clock parked.
const REST: Nanos = Nanos(2_000_000_000);
/// It may take this long to wake a thread on a core that is free.
const WAKING: Nanos = Nanos(100_000);

/// Adds the Clock block, which must be the first of the tables, and gives its period.
pub(super) fn add(log: &Mapped, resolution: Nanos) -> io::Result<u64> {
    let period = coarse::period_for(log.clock.rate.to_ticks(resolution)).0;
    let front = coarse::Clock {
        resolution: resolution.0.into(),
        period: period.into(),
        stamp: PARKED.into(),
        ..coarse::Clock::default()
    };
    Tables(log).add(BlockKind::CLOCK, &front, &[0; LATE_TICKS * size_of::<LateTick>()])?;
    Ok(period)
}

/// The period in the Clock block, or zero if the log has none.
pub(super) fn find_period(log: &Mapped) -> u64 {
    let block = Tables(log).at(0).filter(|block| block.kind == BlockKind::CLOCK);
    block.map_or(0, |block| block.front::<coarse::Clock>().period.get())
}

/// The time that a record gets now.
#[inline]
pub fn stamp(log: &Mapped) -> Ticks {
    match CoarseClock::of(log) {
        Some(clock) => clock.cells.read(log.period, || log.clock.now()),
        None => log.clock.now(),
    }
}

/// The same, with `CLOCK_MONOTONIC` at that time.
pub(super) fn stamped_pair(log: &Mapped) -> (Ticks, Nanos) {
    let (now, monotonic) = log.clock.quick_pair();
    let stamp =
        CoarseClock::of(log).map_or(now, |clock| clock.cells.read(log.period, || now).min(now));
    (stamp, Nanos(monotonic.0.saturating_sub(log.clock.rate.to_nanos(now.since(stamp)).0)))
}

/// The precise time, as a boundary: all records from now on have later ones, even by a coarse clock.
pub fn cut(log: &Mapped) -> Ticks {
    let now = log.clock.now();
    if let Some(clock) = CoarseClock::of(log) {
        clock.cut(now);
    }
    now
}

/// A log's coarse clock.
#[derive(Clone, Copy)]
pub struct CoarseClock<'a> {
    log: &'a Mapped,
    pub(crate) cells: &'a ClockCells,
}

impl<'a> CoarseClock<'a> {
    #[inline]
    pub(super) fn of(log: &'a Mapped) -> Option<Self> {
        if log.period == 0 {
            return None;
        }
        Some(CoarseClock {
            log,
            cells: log.mapping.get(log.geometry.tables() + size_of::<BlockHeader>())?,
        })
    }

    /// The ticks of the precise clock from one stamp to the next.
    pub fn period(self) -> Ticks {
        Ticks(self.log.period)
    }

    /// Makes all later stamps later than `now`.
    fn cut(self, now: Ticks) {
        let later = now.0 + AFTER_CUT;
        self.cells.cut.fetch_max(later, Relaxed);
        self.advance(later);
    }

    /// Says whether the clock runs.
    fn advance(self, to: u64) -> bool {
        // A parked one has the highest value.
        let before = self.cells.stamp.fetch_max(to, Relaxed);
        if before < to {
            self.note_if_late(before);
        }
        before != PARKED
    }

    fn park(self) {
        let before = self.cells.stamp.swap(PARKED, Relaxed);
        self.note_if_late(before);
    }

    fn is_late(self, stamp: u64, now: Ticks) -> bool {
        now.0.saturating_sub(stamp) > self.log.period.saturating_add(self.log.period / 2)
    }

    fn park_if_late(self, now: Ticks) {
        if self.is_late(self.cells.stamp.load(Relaxed), now) {
            self.park();
        }
    }

    /// The [`LateTick`] entries.
    fn late_ticks(self) -> &'a [[AtomicU64; 2]] {
        let list =
            Tables(self.log).at(0).and_then(|block| block.body.get(size_of::<ClockCells>() / 8..));
        list.unwrap_or_default().as_chunks().0
    }

    /// No record from the precise time `time` has an earlier stamp than this.
    pub fn earliest_stamp_at(self, time: Ticks) -> Ticks {
        let punctual = time.0.saturating_sub(self.log.period.saturating_mul(2));
        let mut earliest = punctual.min(self.cells.stamp.load(Relaxed));
        for [stamp, until] in self.late_ticks() {
            // Pairs with the store in `note_if_late`.
            let stamp = stamp.load(Acquire);
            if stamp != 0 && time.0 <= until.load(Relaxed) {
                earliest = earliest.min(stamp);
            }
        }
        Ticks(earliest)
    }

    /// Call it once `stamp` has been replaced.
    fn note_if_late(self, stamp: u64) {
        let now = self.log.clock.now();
        if !self.is_late(stamp, now) {
            return;
        }
        self.cells.longest.fetch_max(now.0 - stamp, Relaxed);
        let place = self.cells.late_ticks.fetch_add(1, Relaxed) as usize % LATE_TICKS;
        if let Some([first, until]) = self.late_ticks().get(place) {
            // A copy between the two has a longer time than was late.
            until.store(now.0, Relaxed);
            // Keeps that order for the loads in `Block::sealed`, which go upwards.
            first.store(stamp, Release);
        }
    }

    /// Says that a thread has filled a buffer with this many events.
    pub(crate) fn note_buffer(self, events: u64) {
        let (cells, period, now) = (self.cells, self.log.period, self.log.clock.now());
        self.park_if_late(now);

        let most = now.0.saturating_add(period.saturating_mul(MOST_TICKS_AHEAD));
        let paid = period.saturating_mul(events) / EVENTS_PER_TICK;
        // Of two threads that pay at once, one is enough.
        let before = cells.busy_until.load(Relaxed);
        cells.busy_until.store(before.max(now.0).saturating_add(paid).min(most), Relaxed);

        let is_busy = before > now.0;
        if is_busy && cells.stamp.load(Relaxed) == PARKED && cells.is_wanted.swap(1, Relaxed) == 0 {
            self.wake();
        }
    }

    /// Has the tickers look up.
    pub fn wake(self) {
        // Pairs with the load in `tick_until_stopped`.
        self.cells.requests.fetch_add(1, Release);
        wait::wake(&self.cells.requests);
    }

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
