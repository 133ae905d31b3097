//! The 8-byte records in a buffer, and their decoder.
//!
//! A call record holds the low half of the clock and ten bits of the stack pointer. The rest of each
//! comes from the last NewBuffer, Timestamp or Stack record before it, so a buffer decodes alone.

use std::fmt;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::buffer::NewBuffer;
use crate::{FunctionId, Ticks};

/// The bytes of stack that one Stack record covers.
pub const STACK_WINDOW: u64 = 8 << (32 - FunctionId::BITS);
/// A Stack record's value is its base address shifted right by this.
pub const STACK_BASE_SHIFT: u32 = 10;
/// The longest payload that a metadata record can state.
pub const MAX_PAYLOAD: usize = (1 << 14) - 1;
/// The most values in an Arguments record.
pub const MAX_ARGUMENTS: usize = 8;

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
    /// The payload is a [`NewBuffer`].
    pub const NEW_BUFFER: Self = Self(1);
    /// EOB: the thread released the buffer. The value is an [`EndReason`].
    pub const END_OF_BUFFER: Self = Self(2);
    /// The value is the high half of the clock for the call records that follow.
    pub const TIMESTAMP: Self = Self(3);
    /// The value is the stack base for the call records that follow.
    pub const STACK: Self = Self(4);
    /// Arguments of the entry before it. The value holds an [`ArgumentType`] for each.
    pub const ARGUMENTS: Self = Self(5);
    /// A custom event: its time, then its bytes. The value is 0, or its type plus 1.
    pub const EVENT: Self = Self(6);
    /// The entry before it is a poll. The value is the task times 2, plus 1 on the first poll.
    pub const POLL: Self = Self(7);
    /// The payload is a [`TaskEnd`]. The value is the task.
    pub const TASK_END: Self = Self(8);
    /// The exit before it was taken by a panic.
    pub const UNWOUND: Self = Self(9);
}

/// Why a thread released a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndReason(pub u8);

impl EndReason {
    /// The next record did not fit.
    pub const FULL: Self = Self(0);
    /// The thread ended. Its late destructors may still start another buffer.
    pub const THREAD_ENDED: Self = Self(1);
    /// The recording was finalized.
    pub const FINALIZED: Self = Self(2);
}

/// How to show an argument's 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ArgumentType {
    /// An unsigned integer or an address.
    Unsigned = 0,
    /// A two's complement integer.
    Signed = 1,
    /// Zero is false.
    Bool = 2,
    /// A Unicode scalar value.
    Char = 3,
}

impl ArgumentType {
    /// The type of argument `index`, from an Arguments record's value.
    pub fn of(types: u64, index: usize) -> Self {
        let shift = u32::try_from(index).map_or(u32::MAX, |index| index.saturating_mul(2));
        [Self::Unsigned, Self::Signed, Self::Bool, Self::Char]
            [(types.unbounded_shr(shift) & 3) as usize]
    }
}

/// The summary of one async call, written by the thread that ends it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct TaskEnd {
    /// When the first poll began.
    pub start: U64,
    /// When the call ended.
    pub end: U64,
    /// The ticks spent inside polls.
    pub busy: U64,
    /// The number of polls.
    pub polls: U64,
    /// The function.
    pub function: U32,
    /// [`TaskEnd::READY`], [`TaskEnd::DROPPED`] or [`TaskEnd::PANICKED`].
    pub outcome: U32,
}

const _: () = assert!(size_of::<TaskEnd>() == 40);

impl TaskEnd {
    /// The future gave its value.
    pub const READY: u32 = 0;
    /// The future was dropped unfinished.
    pub const DROPPED: u32 = 1;
    /// A poll panicked.
    pub const PANICKED: u32 = 2;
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

/// An entry or an exit, with its time and stack pointer made whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Which of the two.
    pub kind: CallKind,
    /// The function. A damaged log may name one that its table lacks.
    pub function: FunctionId,
    /// When.
    pub ticks: Ticks,
    /// The stack pointer; see `formats.md`.
    pub stack: u64,
}

/// A metadata record.
#[derive(Clone, Copy, Debug)]
pub struct Meta<'a> {
    /// What it says.
    pub kind: MetaKind,
    /// Its 42-bit value.
    pub value: u64,
    /// Its payload, without padding.
    pub payload: &'a [u8],
}

impl Meta<'_> {
    /// The time and bytes of an Event record.
    pub fn event(&self) -> Option<(Ticks, &[u8])> {
        let (ticks, bytes) =
            self.payload.split_first_chunk().filter(|_| self.kind == MetaKind::EVENT)?;
        Some((Ticks(u64::from_le_bytes(*ticks)), bytes))
    }
}

/// A decoded record.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    /// An entry or an exit.
    Call(Call),
    /// Any metadata but Timestamp and Stack records, which the decoder applies itself.
    Meta(Meta<'a>),
}

/// A metadata record whose payload runs past the end of its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun {
    /// The bytes that the record claims.
    pub claimed: usize,
    /// The bytes that remain.
    pub left: usize,
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a record claims {} bytes, but {} remain in its buffer", self.claimed, self.left)
    }
}

impl std::error::Error for Overrun {}

/// Decodes one buffer's records. Never allocates or panics.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    time_high: u64,
    stack_base: u64,
}

impl<'a> Records<'a> {
    /// Decodes `bytes`, a buffer from [`RECORDS_OFFSET`](crate::buffer::BufferHeader::RECORDS_OFFSET) on.
    pub fn new(bytes: &'a [u8]) -> Self {
        Records { rest: bytes, time_high: 0, stack_base: 0 }
    }

    /// The bytes not yet decoded.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Consumes a metadata record's payload. Gives nothing for the two kinds that only set state.
    fn metadata(&mut self, word: u64) -> Option<Result<Record<'a>, Overrun>> {
        let (kind, value) = (MetaKind((word >> 2) as u8 & 63), word >> Word::VALUE_SHIFT);
        let claimed = (word >> 8) as usize & MAX_PAYLOAD;
        let Some((padded, rest)) = self.rest.split_at_checked(claimed.next_multiple_of(8)) else {
            let left = std::mem::take(&mut self.rest).len();
            return Some(Err(Overrun { claimed, left }));
        };
        self.rest = rest;
        let payload = &padded[..claimed];
        match kind {
            MetaKind::TIMESTAMP => self.time_high = value << 32,
            MetaKind::STACK => self.stack_base = value << STACK_BASE_SHIFT,
            _ => {
                if let (MetaKind::NEW_BUFFER, Ok((start, _))) =
                    (kind, NewBuffer::ref_from_prefix(payload))
                {
                    self.time_high = start.ticks.get() >> 32 << 32;
                    self.stack_base = start.stack_base.get();
                }
                return Some(Ok(Record::Meta(Meta { kind, value, payload })));
            }
        }
        None
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Overrun>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (word, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            let word = u64::from_le_bytes(*word);
            let kind = match word & 3 {
                0 => CallKind::Entry,
                1 => CallKind::Tail,
                3 => CallKind::Exit,
                _ => match self.metadata(word) {
                    None => continue,
                    record => return record,
                },
            };
            return Some(Ok(Record::Call(Call {
                kind,
                function: FunctionId((word >> 32) as u32 & FunctionId::MAX.0),
                ticks: Ticks(self.time_high | word & 0xffff_fffc),
                stack: self.stack_base.wrapping_add(word >> (32 + FunctionId::BITS) << 3),
            })));
        }
    }
}
