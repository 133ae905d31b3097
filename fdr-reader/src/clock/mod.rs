//! Turns one recording's ticks into nanoseconds since the start of the log.
//!
//! The header's rate is measured in a millisecond, so it is off by some parts in a million. [`drift`]
//! finds by how much, from the clock pairs in the buffers.
//!
//! Each [`Epoch`] starts where the last one ended, so time never jumps or runs backwards.

mod drift;
mod epoch;

use fdr_core::header::Header;

pub(crate) use drift::Pair;
pub(crate) use epoch::{Epoch, LOW_TICKS, NEVER};

#[derive(Clone, Debug)]
pub(crate) struct Clock {
    start: u64,
    /// The time at `start`.
    offset: u64,
    /// The nanoseconds in an epoch at the header's rate.
    nominal: u64,
    /// Epochs, in order, and the nanoseconds to add to the nominal time at their starts. The
    /// corrections are linear between two of these, and go on past the last.
    corrections: Vec<(u64, i64)>,
    /// The ticks from one stamp of a coarse clock to the next, or zero.
    period: u64,
}

impl Clock {
    /// The clock of the recording with this header and these pairs, which began at `offset`.
    pub fn new(header: &Header, pairs: impl Iterator<Item = Pair>, offset: u64) -> Self {
        let nominal = (1_000_000_000u64 << 32).div_ceil(header.rate().ticks_per_second());
        Clock {
            start: header.start_ticks.get() & !3,
            offset: offset.min(NEVER / 2),
            nominal,
            corrections: drift::corrections(header, nominal, pairs),
            period: 0,
        }
    }

    /// The same for a recording whose records are stamped with multiples of `period`, unless that is zero.
    pub fn with_period(self, period: u64) -> Self {
        Clock { period, ..self }
    }

    #[inline]
    pub fn is_coarse(&self) -> bool {
        self.period != 0
    }

    /// The time that a record would have got at these ticks.
    pub fn stamp_at(&self, ticks: u64) -> u64 {
        self.at(ticks - ticks.checked_rem(self.period).unwrap_or(0))
    }

    /// The same, given the time.
    pub fn stamp_before(&self, time: u64) -> u64 {
        if time >= NEVER {
            return time;
        }
        // The header's rate is nearly right, so each guess is far nearer than the last.
        let mut ticks = self.start;
        for _ in 0..3 {
            let off = (i128::from(time) - i128::from(self.at(ticks))) << 32;
            ticks = (i128::from(ticks) + off / i128::from(self.nominal.max(1)))
                .clamp(0, u64::MAX.into()) as u64;
        }
        self.stamp_at(ticks).min(time)
    }

    /// When an epoch begins, from the beginning of the recording's first.
    fn epoch_start(&self, epoch: u64) -> i128 {
        let nominal = i128::from(epoch - (self.start >> 32)) * i128::from(self.nominal);
        let Some(last_stretch) = self.corrections.len().checked_sub(2) else { return nominal };
        let passed = self.corrections.partition_point(|&(from, _)| from <= epoch);
        let stretch = passed.saturating_sub(1).min(last_stretch);
        let (from, first) = self.corrections[stretch];
        let (until, last) = self.corrections[stretch + 1];
        let growth = (i128::from(last) - i128::from(first)) * i128::from(epoch - from);
        nominal + i128::from(first) + growth / i128::from(until - from)
    }

    /// The clock for the ticks with the high half of `ticks`.
    pub fn epoch(&self, ticks: u64) -> Epoch {
        let number = ticks >> 32;
        let first = self.start >> 32;
        if number < first {
            return Epoch { number, begins: 0, scale: 0, earliest: self.offset };
        }
        let before_start = (self.epoch_start(first + 1) * i128::from(self.start as u32)) >> 32;
        let origin = i128::from(self.offset) - before_start;
        let time = |epoch| (origin + self.epoch_start(epoch)).min(i128::from(NEVER - 1));
        let begins = time(number);
        let scale = (time(number + 1) - begins).max(0) as u64;
        Epoch { number, begins: begins as i64, scale, earliest: self.offset }
    }

    /// Call records lack the two low bits, so every other time drops them too.
    pub fn at(&self, ticks: u64) -> u64 {
        self.epoch(ticks).at(ticks)
    }

    /// How long so many ticks take at the header's rate, by which the writer converts its options.
    pub fn nominal_length(&self, ticks: u64) -> u64 {
        epoch::length(ticks, self.nominal)
    }

    /// The ticks at a time, on a clock that was made without pairs and starts at 0.
    pub fn nominal_ticks(&self, time: u64) -> u64 {
        self.start.wrapping_add(((u128::from(time) << 32) / u128::from(self.nominal.max(1))) as u64)
    }

    /// The same as [`Clock::epoch`], and faster if that is `guess`.
    #[inline]
    pub fn epoch_near(&self, guess: Epoch, ticks: u64) -> Epoch {
        if guess.number == ticks >> 32 { guess } else { self.epoch(ticks) }
    }
}
