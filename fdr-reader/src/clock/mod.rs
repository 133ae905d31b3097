//! Turns one recording's ticks into nanoseconds since the start of the log.
//!
//! The header's rate is measured in a millisecond, so it is off by some parts in a million. [`drift`]
//! finds by how much, from the clock pairs in the buffers.
//!
//! An *epoch* is the 2³² ticks that share the high half which call records leave out. The clock is
//! linear within each, so a record costs one multiplication. Each epoch starts where the last one
//! ended, so time never jumps or runs backwards.

mod drift;

use fdr_core::header::Header;

pub(crate) use drift::Pair;

/// Later than any time in a log, and small enough that a few can be added.
pub(crate) const NEVER: u64 = 1 << 62;

/// The bits of a call record that hold its time.
const LOW_TICKS: u64 = 0xffff_fffc;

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
        }
    }

    /// When an epoch begins, from the beginning of the recording's first.
    fn boundary(&self, epoch: u64) -> i128 {
        let nominal = i128::from(epoch - (self.start >> 32)) * i128::from(self.nominal);
        let Some(last_stretch) = self.corrections.len().checked_sub(2) else { return nominal };
        let passed = self.corrections.partition_point(|&(from, _)| from <= epoch);
        let stretch = passed.saturating_sub(1).min(last_stretch);
        let [(from, first), (until, last)] = [0, 1].map(|end| self.corrections[stretch + end]);
        let growth = (i128::from(last) - i128::from(first)) * i128::from(epoch - from);
        nominal + i128::from(first) + growth / i128::from(until - from)
    }

    /// The clock for the ticks with the high half of `ticks`.
    pub fn epoch(&self, ticks: u64) -> Epoch {
        let (number, first) = (ticks >> 32, self.start >> 32);
        if number < first {
            return Epoch { number, begins: 0, scale: 0, earliest: self.offset };
        }
        let before_start = (self.boundary(first + 1) * i128::from(self.start as u32)) >> 32;
        let origin = i128::from(self.offset) - before_start;
        let time = |epoch| (origin + self.boundary(epoch)).min(i128::from(NEVER - 1));
        let (begins, ends) = (time(number), time(number + 1));
        let scale = (ends - begins).max(0) as u64;
        Epoch { number, begins: begins as i64, scale, earliest: self.offset }
    }

    /// Call records lack the two low bits, so every other time drops them too.
    pub fn at(&self, ticks: u64) -> u64 {
        self.epoch(ticks).at(ticks)
    }

    /// How long so many ticks take at the header's rate, by which the writer converts its options.
    pub fn nominal_length(&self, ticks: u64) -> u64 {
        length(ticks, self.nominal)
    }

    /// The same as [`Clock::epoch`], and faster if that is `guess`.
    #[inline]
    pub fn epoch_near(&self, guess: Epoch, ticks: u64) -> Epoch {
        if guess.number == ticks >> 32 { guess } else { self.epoch(ticks) }
    }
}

#[inline]
fn length(ticks: u64, scale: u64) -> u64 {
    ((u128::from(ticks) * u128::from(scale)) >> 32).min(u128::from(NEVER / 2)) as u64
}

/// A [`Clock`] within one epoch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch {
    number: u64,
    /// Negative if the recording began later.
    begins: i64,
    /// Its nanoseconds, which are also those of one tick with 32 bits of fraction.
    scale: u64,
    /// When the recording began.
    earliest: u64,
}

impl Epoch {
    /// The time of a call record, or of ticks in this epoch.
    #[inline]
    pub fn at(self, word: u64) -> u64 {
        let passed = (u128::from(word & LOW_TICKS) * u128::from(self.scale)) >> 32;
        (self.begins + passed as i64).max(self.earliest as i64) as u64
    }

    /// How long so many ticks take at this epoch's rate.
    #[inline]
    pub fn length(self, ticks: u64) -> u64 {
        length(ticks, self.scale)
    }

    /// The same with 64-bit arithmetic, if the clock runs fast enough.
    #[inline]
    pub fn narrow(self) -> Option<NarrowEpoch> {
        let fits = self.scale <= 1 << 32;
        fits.then_some(NarrowEpoch { begins: self.begins as u64, scale: self.scale })
    }
}

/// An [`Epoch`] for the loops that see every event. Before the recording's start it gives a time that
/// is earlier than that, or later than [`NEVER`].
#[derive(Clone, Copy)]
pub(crate) struct NarrowEpoch {
    begins: u64,
    scale: u64,
}

impl NarrowEpoch {
    /// The time of a call record.
    #[inline]
    pub fn at(self, word: u64) -> u64 {
        self.begins.wrapping_add(((word & LOW_TICKS) * self.scale) >> 32)
    }
}
