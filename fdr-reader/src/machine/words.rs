//! Records as aligned words, for the loops that see every event.
//!
//! [`fdr_core::record::Records`] decodes the same bytes; these loops need to look ahead and to keep
//! their state in registers.

use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::record::{MAX_PAYLOAD, MetaKind, STACK_BASE_SHIFT, Word};
use fdr_core::{FunctionId, TickRate};
use zerocopy::FromBytes;

/// The index of a buffer's first record among its words.
pub(crate) const FIRST_RECORD: usize = BufferHeader::RECORDS_OFFSET / 8;

/// Later than any time in a log, and small enough that a few can be added.
pub(crate) const NEVER: u64 = 1 << 62;

/// Turns one recording's ticks into nanoseconds since the start of the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    start: u64,
    /// Nanoseconds per tick, with 32 bits of fraction.
    scale: u64,
    offset: u64,
}

impl Clock {
    pub fn new(rate: TickRate, start: u64, offset: u64) -> Self {
        let scale = (1_000_000_000u64 << 32).div_ceil(rate.ticks_per_second());
        Clock { start: start & !3, scale, offset: offset.min(NEVER / 2 - 1) }
    }

    /// Call records lack the two low bits, so every other time drops them too.
    #[inline]
    pub fn at(self, ticks: u64) -> u64 {
        self.offset + self.length((ticks & !3).saturating_sub(self.start))
    }

    /// The same clock for call records whose high half is that of `ticks`, if it runs fast enough.
    pub fn near(self, ticks: u64) -> Option<NearClock> {
        let product = (i128::from(ticks) - i128::from(self.start)) * i128::from(self.scale);
        let whole = self.offset.wrapping_add((product >> 32) as u64);
        let fraction = u64::from(product as u32);
        (self.scale <= 1 << 32).then_some(NearClock { whole, fraction, scale: self.scale })
    }

    #[inline]
    pub fn length(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.scale)) >> 32) as u64 & (NEVER / 2 - 1)
    }
}

/// A [`Clock`] that needs only 64-bit arithmetic. Before the recording's start it gives nonsense.
#[derive(Clone, Copy)]
pub(crate) struct NearClock {
    whole: u64,
    fraction: u64,
    scale: u64,
}

impl NearClock {
    /// The time of a call record.
    #[inline]
    pub fn at(self, word: u64) -> u64 {
        self.whole.wrapping_add(((word & 0xffff_fffc) * self.scale + self.fraction) >> 32)
    }
}

/// A metadata record.
#[derive(Clone, Copy)]
pub(crate) struct Meta<'a> {
    pub kind: MetaKind,
    pub value: u64,
    pub payload: &'a [u8],
    /// Its size in words, padding included.
    pub words: usize,
}

impl<'a> Meta<'a> {
    /// The record that starts `words`, unless it is a call record or runs past their end.
    #[inline]
    pub fn first(words: &'a [u64]) -> Option<Self> {
        let word = u64::from_le(*words.first()?);
        let len = (word >> 8) as usize & MAX_PAYLOAD;
        let padded = words.get(1..1 + len.div_ceil(8)).filter(|_| word & 3 == Word::META)?;
        Some(Meta {
            kind: MetaKind((word >> 2) as u8 & 63),
            value: word >> Word::VALUE_SHIFT,
            payload: &bytemuck::cast_slice(padded)[..len],
            words: 1 + padded.len(),
        })
    }

    /// The metadata records before the first call record.
    pub fn leading(mut words: &'a [u64]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let meta = Self::first(words)?;
            words = &words[meta.words..];
            Some(meta)
        })
    }
}

/// Whether a metadata record comes next.
#[inline]
pub(crate) fn starts_with_meta(words: &[u64]) -> bool {
    words.first().is_some_and(|&word| u64::from_le(word) & 3 == Word::META)
}

/// The high bits of the time and of the stack pointer, which call records leave out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bases {
    time: u64,
    stack: u64,
}

impl Bases {
    #[inline]
    pub fn apply(&mut self, meta: &Meta<'_>) {
        match meta.kind {
            MetaKind::TIMESTAMP => self.time = meta.value << 32,
            MetaKind::STACK => self.stack = meta.value << STACK_BASE_SHIFT,
            MetaKind::NEW_BUFFER => {
                if let Ok((start, _)) = NewBuffer::ref_from_prefix(meta.payload) {
                    self.time = start.ticks.get() >> 32 << 32;
                    self.stack = start.stack_base.get();
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn ticks(self, word: u64) -> u64 {
        self.time | word & 0xffff_fffc
    }

    #[inline]
    pub fn stack_pointer(self, word: u64) -> u64 {
        self.stack.wrapping_add(word >> (32 + FunctionId::BITS) << 3)
    }
}

/// The function id in a call record.
#[inline]
pub(crate) fn function_id(word: u64) -> usize {
    ((word >> 32) as u32 & FunctionId::MAX.0) as usize
}
