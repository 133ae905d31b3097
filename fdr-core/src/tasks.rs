//! How async calls belong together, and the Pending block, which lists those that have not ended.
//!
//! A *task* is an outermost async call with all that it awaits. It has the number of that call, its *root*.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The bits of an async call's number.
pub const NUMBER_BITS: u32 = 41;

/// Where an async call belongs. It may follow a [`TaskEnd`](crate::record::TaskEnd) in its payload.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Links {
    /// The call that awaits it or, for a root, the one that has spawned it. Zero for none.
    pub parent: U64,
    /// Its task's root, which may be the call itself.
    pub root: U64,
}

/// The start of a Pending block. Its [calls](PendingCall) follow until the body ends.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Pending {
    /// When it was copied from a live log. Zero if it is as the processes have left it.
    pub ticks: U64,
}

/// An async call that has ended a poll and not itself.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct PendingCall {
    /// Its number. The place is unused if that is zero or has more than [`NUMBER_BITS`].
    pub number: U64,
    /// Where it belongs.
    pub links: Links,
    /// When its first poll began, with [`PendingCall::BEGAN_EARLIER`].
    pub start: U64,
    /// When its last poll ended. Zero during a poll.
    pub since: U64,
    /// Its function's id.
    pub function: U32,
    /// Its process.
    pub pid: U32,
    /// The number of the thread that has polled it last.
    pub thread: U32,
    /// The writer's own: for how long it may be pending.
    pub patience: U32,
    /// The number of its process's program.
    pub program: U32,
    /// The [check](PendingCall::check) of the other fields.
    pub check: U32,
}

const _: () = assert!(size_of::<Links>() == 16 && size_of::<PendingCall>() == 64);

impl PendingCall {
    /// Its start is only that of the first poll that was recorded.
    pub const BEGAN_EARLIER: u64 = 1;

    /// Ties together the fields that differ from one call in this place to the next.
    #[inline]
    pub fn check(&self) -> u32 {
        let sum = self.number.get().wrapping_add(self.start.get());
        (sum as u32).wrapping_add(self.function.get()).wrapping_add(self.pid.get())
    }

    /// Whether it is a call, and was not read while another took its place.
    pub fn is_sound(&self) -> bool {
        (1..1 << NUMBER_BITS).contains(&self.number.get()) && self.check == self.check()
    }
}
