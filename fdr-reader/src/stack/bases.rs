//! The high bits of the time and of the stack pointer, which call records leave out.

use fdr_core::buffer::NewBuffer;
use fdr_core::record::{Meta, MetaKind, STACK_BASE_SHIFT};
use zerocopy::FromBytes;

use crate::clock::{Clock, Epoch};
use crate::format::words;

/// What the metadata so far in a buffer says of the call records that follow.
#[derive(Clone, Copy)]
pub(super) struct Bases {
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

    /// The stack pointer of a call record.
    #[inline]
    pub fn stack_pointer(self, word: u64) -> u64 {
        self.stack.wrapping_add(words::stack_offset(words::tag(word)))
    }
}
