//! The 8-byte records in a buffer, and their decoder.
//!
//! A call record holds the low half of the clock and ten bits of the stack pointer. The rest of each
//! comes from the last NewBuffer, Timestamp or Stack record before it, so a buffer decodes alone.

use std::fmt;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::buffer::NewBuffer;
use crate::units::{FunctionId, Ticks};
pub use crate::word::{
    CallKind, MAX_PAYLOAD, MetaKind, STACK_BASE_SHIFT, STACK_WINDOW, Word, stack_base_for,
};

/// The most values in an Arguments record.
pub const MAX_ARGUMENTS: usize = 8;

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
        match types.unbounded_shr(shift) & 3 {
            0 => Self::Unsigned,
            1 => Self::Signed,
            2 => Self::Bool,
            _ => Self::Char,
        }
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

impl<'a> Meta<'a> {
    /// The time and bytes of an Event record.
    pub fn event(&self) -> Option<(Ticks, &[u8])> {
        if self.kind != MetaKind::EVENT {
            return None;
        }
        let (ticks, bytes) = self.payload.split_first_chunk()?;
        Some((Ticks(u64::from_le_bytes(*ticks)), bytes))
    }

    /// The metadata record that starts `bytes`, and what follows it. Gives `None` for a call record,
    /// and for one that is cut.
    #[doc(hidden)]
    #[inline]
    pub fn split_first(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (word, rest) = bytes.split_first_chunk()?;
        let word = u64::from_le_bytes(*word);
        if word & 3 != Word::META {
            return None;
        }
        Self::split(word, rest).ok()
    }

    /// The record that `word` starts, with its payload from `rest`, and what follows that.
    #[inline]
    fn split(word: u64, rest: &'a [u8]) -> Result<(Self, &'a [u8]), Overrun> {
        let claimed = (word >> 8) as usize & MAX_PAYLOAD;
        let Some((padded, after)) = rest.split_at_checked(claimed.next_multiple_of(8)) else {
            return Err(Overrun { claimed, left: rest.len() });
        };
        let kind = MetaKind((word >> 2) as u8 & 63);
        Ok((Meta { kind, value: word >> Word::VALUE_SHIFT, payload: &padded[..claimed] }, after))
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
    /// Decodes `bytes`, a buffer from
    /// [`RECORDS_OFFSET`](crate::buffer::BufferHeader::RECORDS_OFFSET) on.
    pub fn new(bytes: &'a [u8]) -> Self {
        Records { rest: bytes, time_high: 0, stack_base: 0 }
    }

    /// The bytes not yet decoded.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Consumes a metadata record's payload. Gives nothing for the two kinds that only set state.
    fn metadata(&mut self, word: u64) -> Option<Result<Record<'a>, Overrun>> {
        let (meta, rest) = match Meta::split(word, self.rest) {
            Ok(split) => split,
            Err(overrun) => {
                self.rest = &[];
                return Some(Err(overrun));
            }
        };
        self.rest = rest;
        match meta.kind {
            MetaKind::TIMESTAMP => self.time_high = meta.value << 32,
            MetaKind::STACK => self.stack_base = meta.value << STACK_BASE_SHIFT,
            _ => {
                if meta.kind == MetaKind::NEW_BUFFER
                    && let Ok((start, _)) = NewBuffer::ref_from_prefix(meta.payload)
                {
                    self.time_high = start.ticks.get() >> 32 << 32;
                    self.stack_base = start.stack_base.get();
                }
                return Some(Ok(Record::Meta(meta)));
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
