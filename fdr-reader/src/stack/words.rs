//! Records as aligned words, for the loops that see every event.
//!
//! [`fdr_core::record::Records`] decodes the same bytes; these loops need to look ahead and to keep
//! their state in registers.

use fdr_core::FunctionId;
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::record::{MAX_PAYLOAD, MetaKind, STACK_BASE_SHIFT, Word};
use zerocopy::FromBytes;

use crate::clock::{Clock, Epoch};

/// The index of a buffer's first record among its words.
pub(crate) const FIRST_RECORD: usize = BufferHeader::RECORDS_OFFSET / 8;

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
#[derive(Clone, Copy)]
pub(crate) struct Bases {
    pub epoch: Epoch,
    stack: u64,
}

impl Bases {
    /// As they are before a buffer's first record.
    pub fn new(clock: &Clock) -> Self {
        Bases { epoch: clock.epoch(0), stack: 0 }
    }

    #[inline]
    pub fn apply(&mut self, clock: &Clock, meta: &Meta<'_>) {
        match meta.kind {
            MetaKind::TIMESTAMP => self.epoch = clock.epoch(meta.value << 32),
            MetaKind::STACK => self.stack = meta.value << STACK_BASE_SHIFT,
            MetaKind::NEW_BUFFER => {
                if let Ok((start, _)) = NewBuffer::ref_from_prefix(meta.payload) {
                    self.epoch = clock.epoch(start.ticks.get());
                    self.stack = start.stack_base.get();
                }
            }
            _ => {}
        }
    }

    /// The time of whole ticks, such as those in a metadata record.
    #[inline]
    pub fn time(self, clock: &Clock, ticks: u64) -> u64 {
        clock.epoch_near(self.epoch, ticks).at(ticks)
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
