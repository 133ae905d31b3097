//! The 8-byte word that starts every record. Both a buffer's header and its records are built on it.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::units::{FunctionId, Ticks};

/// The bytes of stack that one Stack record covers.
pub const STACK_WINDOW: u64 = 8 << (32 - FunctionId::BITS);
/// A Stack record's value is its base address shifted right by this.
pub const STACK_BASE_SHIFT: u32 = 10;
/// The longest payload that a metadata record can state.
pub const MAX_PAYLOAD: usize = (1 << 14) - 1;

/// The low two bits of a call record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CallKind {
    /// The function was entered.
    Entry = 0,
    /// The function ended by jumping to another.
    Tail = 1,
    /// The function returned.
    Exit = 3,
}

/// What a metadata record says. Readers skip kinds that they do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetaKind(pub u8);

impl MetaKind {
    /// The payload is a [`NewBuffer`](crate::buffer::NewBuffer).
    pub const NEW_BUFFER: Self = Self(1);
    /// EOB: the thread released the buffer. The value is an [`EndReason`](crate::record::EndReason).
    pub const END_OF_BUFFER: Self = Self(2);
    /// The value is the high half of the clock for the call records that follow.
    pub const TIMESTAMP: Self = Self(3);
    /// The value is the stack base for the call records that follow.
    pub const STACK: Self = Self(4);
    /// Arguments of the entry before it. The value holds an [`ArgumentType`](crate::record::ArgumentType) for each.
    pub const ARGUMENTS: Self = Self(5);
    /// A custom event: its time, then its bytes. The value is 0, or its type plus 1.
    pub const EVENT: Self = Self(6);
    /// The entry before it is a poll. The value is the task times 2, plus 1 on the first poll.
    pub const POLL: Self = Self(7);
    /// The payload is a [`TaskEnd`](crate::record::TaskEnd). The value is the task.
    pub const TASK_END: Self = Self(8);
    /// The exit before it was taken by a panic.
    pub const UNWOUND: Self = Self(9);
    /// This thread began as a forked copy of the one whose number is the value.
    pub const FORKED: Self = Self(10);
    /// What the kernel has counted during a slow call, of the function whose id is the value.
    pub const USAGE: Self = Self(11);
    /// The arguments of the entry before it, or the result of the exit. The value holds their tags.
    pub const VALUES: Self = Self(12);
    /// The event after it comes from the site whose function id is the value.
    pub const EVENT_SITE: Self = Self(13);
    /// The precise time of the call record before it, which has that of a coarse clock.
    #[doc(hidden)]
    pub const PRECISE: Self = Self(14);
}

/// A call record, or the first eight bytes of a metadata record.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(transparent)]
pub struct Word(pub U64);

const _: () = assert!(size_of::<Word>() == 8);

impl Word {
    /// The low two bits of a metadata record.
    pub const META: u64 = 2;
    /// Where a metadata record's value starts.
    pub const VALUE_SHIFT: u32 = 22;

    /// A call record. `stack_offset` is in bytes above the stack base, under [`STACK_WINDOW`].
    #[inline]
    pub const fn call(
        kind: CallKind,
        function: FunctionId,
        ticks: Ticks,
        stack_offset: u64,
    ) -> Self {
        let tag = (stack_offset >> 3) << FunctionId::BITS | function.0 as u64;
        Word(U64::new(tag << 32 | ticks.0 & 0xffff_fffc | kind as u64))
    }

    /// The start of a metadata record with `payload` bytes after it and a 42-bit value.
    #[inline]
    pub const fn meta(kind: MetaKind, payload: usize, value: u64) -> Self {
        let payload = (payload & MAX_PAYLOAD) as u64;
        Word(U64::new(
            value << Self::VALUE_SHIFT | payload << 8 | (kind.0 as u64) << 2 | Self::META,
        ))
    }

    /// The Timestamp record under which a call record can stand for `ticks`.
    pub const fn timestamp(ticks: Ticks) -> Self {
        Self::meta(MetaKind::TIMESTAMP, 0, ticks.0 >> 32)
    }

    /// The Stack record for a base from [`stack_base_for`].
    pub const fn stack(base: u64) -> Self {
        Self::meta(MetaKind::STACK, 0, base >> STACK_BASE_SHIFT)
    }

    /// The record as a number.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0.get()
    }
}

/// The stack base that leaves `stack_pointer` near the middle of the window.
pub const fn stack_base_for(stack_pointer: u64) -> u64 {
    stack_pointer.saturating_sub(STACK_WINDOW / 2) >> STACK_BASE_SHIFT << STACK_BASE_SHIFT
}
