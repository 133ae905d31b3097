//! The Clock block, which a recording has if its records take their times from a coarse clock.
//!
//! Such a time is a *stamp*: the latest multiple of the clock's *period* that has been published, or the latest *cut*.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::units::Ticks;

/// The stamp while no ticker runs, and threads work theirs out from the precise clock.
pub const PARKED: u64 = u64::MAX;

/// The front of a Clock block. [`LateTick`] entries follow, and are used in turn.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Clock {
    /// The tick that was asked for, in nanoseconds.
    pub resolution: U64,
    /// The ticks of the precise clock from one stamp to the next.
    pub period: U64,
    /// The present stamp, or [`PARKED`].
    pub stamp: U64,
    /// How many stamps have lasted too long.
    pub late_ticks: U64,
    /// The ticks for which the longest of those has lasted.
    pub longest: U64,
    /// The writer's own.
    pub private: [U64; 3],
}

/// A stamp that has lasted too long.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct LateTick {
    /// The stamp, or zero for none.
    pub stamp: U64,
    /// The latest time at which a record may have got it.
    pub until: U64,
}

/// The period for a resolution. It is a little shorter, so that it does not keep step with a program's own timers.
pub fn period_for(resolution: Ticks) -> Ticks {
    Ticks((resolution.0 / 256 * 251).max(4) & !3)
}
