//! The clock within one *epoch*: the 2³² ticks that share the high half which call records leave out.
//!
//! The clock is linear there, so a record costs one multiplication.

/// Later than any time in a log, and small enough that a few can be added.
pub(crate) const NEVER: u64 = 1 << 62;

/// The bits of a call record that hold its time.
pub(crate) const LOW_TICKS: u64 = 0xffff_fffc;

/// How long so many ticks take, if an epoch takes `scale` nanoseconds.
#[inline]
pub(super) fn length(ticks: u64, scale: u64) -> u64 {
    ((u128::from(ticks) * u128::from(scale)) >> 32).min(u128::from(NEVER / 2)) as u64
}

/// The clock within one epoch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch {
    pub(super) number: u64,
    /// Negative if the recording began later.
    pub(super) begins: i64,
    /// Its nanoseconds, which are also those of one tick with 32 bits of fraction.
    pub(super) scale: u64,
    /// When the recording began.
    pub(super) earliest: u64,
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
