//! Chooses the slot for a thread's next buffer, and begins the buffer there. Everything here is signal-safe.

use std::sync::atomic::Ordering::{Relaxed, Release};

use fdr_core::block::BlockHeader;
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::header::Mode;
use fdr_core::seats::Seat;
use fdr_core::slot;

use super::coarse;
use super::mapped::Mapped;
use super::seats::Seats;
use super::slots::{HELD, Slots};
use super::stream::Stream;
use super::watch::Watch;
use crate::append::buffer::{HEADER_LEN, LiveBuffer};
use crate::append::shared;

/// What a buffer needs besides its largest append: its header, changes of its bases, and EOB.
const OVERHEAD: usize = HEADER_LEN + 64;

/// A log's ring.
#[derive(Clone, Copy)]
pub struct Ring<'a>(pub(super) &'a Mapped);

impl<'a> Ring<'a> {
    /// The most bytes that one append can take.
    #[inline]
    pub fn largest_append(self) -> usize {
        self.0.geometry.slot_size - OVERHEAD
    }

    /// Releases the seat's slot and begins a buffer with room for `bytes`, unless every slot is held.
    ///
    /// Fills in the times of `start`, after any saving, so that the buffer's first call is not charged.
    pub fn open_buffer(
        self,
        seat: &Seat,
        mut start: NewBuffer,
        bytes: usize,
    ) -> Option<&'a LiveBuffer> {
        let slots = Slots(self.0);
        let (slot, used) = self.next_slot(seat, bytes)?;
        Watch(self.0).note_buffer();
        seat.hold_slot(slot);
        seat.thread.store(start.thread.get(), Relaxed);
        seat.sequence.store(start.sequence.get(), Relaxed);
        if used == 0 {
            slots.recycle(slot);
        }
        slots.times().get(slot as usize)?.store(HELD, Relaxed);

        let buffer: &LiveBuffer = self.0.mapping.get(slots.offset(slot) + used)?;
        let (ticks, monotonic) = coarse::stamped_pair(self.0);
        start.ticks = ticks.0.into();
        start.monotonic = monotonic.0.into();
        // SAFETY: the seat holds the slot, whose rest is unused.
        unsafe { buffer.begin(&start, self.0.geometry.slot_size - used) };
        if used > 0
            && let Some((_, [_, flags, ..])) = slot::buffers(slots.words(slot)).last()
        {
            // Pairs with the load of the flags in `slot::buffers`.
            flags.fetch_or(u64::from(BlockHeader::CONTINUED) << 24, Release);
        }
        Some(buffer)
    }

    /// A slot for the seat in place of its own, and the bytes at its start that are to stay.
    fn next_slot(self, seat: &Seat, bytes: usize) -> Option<(u32, usize)> {
        if self.0.mode == Mode::Stream {
            return Some((Stream(self.0).next_slot(seat)?, 0));
        }
        Slots(self.0).release_from(seat);
        self.spare_slot(bytes).or_else(|| Some((self.oldest_slot()?, 0)))
    }

    /// A slot that an earlier thread has partly used, and the bytes that it used.
    fn spare_slot(self, bytes: usize) -> Option<(u32, usize)> {
        let slots = Slots(self.0);
        // Bounded, since a damaged queue may never run dry.
        for _ in 0..slots.count() {
            let slot = slots.pending()?.acquire().ok()?;
            let used = slots.used_bytes(slot);
            if used + bytes <= self.largest_append() {
                return Some((slot, used));
            }
            slots.released()?.release(slot);
        }
        None
    }

    /// The oldest released slot, passing over the latest few of each thread that still runs: when one
    /// thread stalls and another wraps the ring, the stalled one's history is the one that matters.
    fn oldest_slot(self) -> Option<u32> {
        let slots = Slots(self.0);
        let queue = slots.released()?;
        let kept = slots.count() / 4 / Seats(self.0).table().taken().max(1);
        for _ in 0..slots.count() / 2 {
            let slot = queue.acquire().ok()?;
            if !slots.was_used(slot) || !self.is_among_latest(slot, kept) {
                return Some(slot);
            }
            queue.release(slot);
        }
        queue.acquire().ok()
    }

    /// Whether the slot's last buffer is among the `count` before the present one of a thread that still runs.
    fn is_among_latest(self, slot: u32, count: u32) -> bool {
        let Some((_, words)) = slot::buffers(Slots(self.0).words(slot)).last() else {
            return false;
        };
        let start = shared::load::<BufferHeader>(words).start;
        let Some(seat) = Seats(self.0).table().get(start.seat.get() as usize) else { return false };
        seat.thread.load(Relaxed) == start.thread.get()
            && seat.sequence.load(Relaxed).wrapping_sub(start.sequence.get()) <= count
    }
}
