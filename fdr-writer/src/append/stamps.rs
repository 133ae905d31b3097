//! Where call records get their times from. Everything here is signal-safe.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use fdr_core::Ticks;
use fdr_core::coarse::{self, PARKED};

use super::shared::Shared;

/// Which of the machine code's hooks and trampolines suit a recording. Each is correct in any, and slower in the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamping {
    /// Records get the CPU's counter.
    Tsc,
    /// They get the stamp of a coarse clock.
    Coarse,
    /// They get `CLOCK_MONOTONIC`, straight from the vDSO.
    Monotonic,
    /// Calls are only counted.
    Nothing,
}

impl Stamping {
    /// How many of them read a clock. They come first.
    pub const CLOCKS: usize = 3;
}

/// A [`coarse::Clock`] as processes share it. Each field is a time or a count that stands for itself, so only
/// `requests` orders anything.
#[repr(C)]
pub struct ClockCells {
    pub resolution: AtomicU64,
    pub period: AtomicU64,
    pub stamp: AtomicU64,
    pub late_ticks: AtomicU64,
    pub longest: AtomicU64,
    /// No stamp from now on is before this.
    pub cut: AtomicU64,
    /// Until when the events so far have paid for a ticker.
    pub busy_until: AtomicU64,
    /// Changes whenever the tickers should look up.
    pub requests: AtomicU32,
    /// Set if one of them is to start.
    pub is_wanted: AtomicU32,
}

// SAFETY: every field is an atomic.
unsafe impl Shared for ClockCells {}

const _: () = {
    assert!(size_of::<ClockCells>() == size_of::<coarse::Clock>());
    assert!(offset_of!(ClockCells, cut) == offset_of!(coarse::Clock, private));
};

impl ClockCells {
    /// The stamp that a punctual ticker has at `now`. The general path works it out in the same way.
    #[inline]
    pub fn stamp_at(&self, period: u64, now: Ticks) -> Ticks {
        Ticks((now.0 - now.0.checked_rem(period).unwrap_or(0)).max(self.cut.load(Relaxed)))
    }

    /// The present stamp.
    #[inline]
    pub fn read(&self, period: u64, precise: impl FnOnce() -> Ticks) -> Ticks {
        match self.stamp.load(Relaxed) {
            PARKED => self.stamp_at(period, precise()),
            stamp => Ticks(stamp),
        }
    }
}
