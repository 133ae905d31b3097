//! The ring's slots, and whose each is. Everything here is signal-safe.
//!
//! A slot is in one of three hands. A *thread* holds it and appends to its last buffer. The
//! *pending* queue has it if a thread ended and left room, so that the next thread begins its buffer
//! there and short threads cost only the bytes that they use, or in a stream until it is saved. The
//! *released* queue has it when it is full, and hands the oldest out to be recycled.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::buffer::BufferHeader;
use fdr_core::header::Mode;
use fdr_core::queue::{BufferQueue, Cursors};
use fdr_core::record::Record;
use fdr_core::seats::Seat;
use fdr_core::{Ticks, slot};
use rustix::mm::Advice;

use super::mapped::Mapped;
use crate::append::buffer::{self, HEADER_LEN};
use crate::append::shared;

/// A slot with less room than this is full.
const SPARE_ROOM: usize = 4 * HEADER_LEN;

/// A slot's time while a thread holds it.
pub const HELD: u64 = u64::MAX >> 1;
/// Set in a slot's time once its buffer is among the saved buffers.
pub const SAVED: u64 = 1 << 63;

/// When a record happened, if it is an event.
pub fn event_time(record: Record<'_>) -> Option<Ticks> {
    match record {
        Record::Call(call) => Some(call.ticks),
        Record::Meta(meta) => meta.event().map(|(ticks, _)| ticks),
    }
}

/// A log's slots.
#[derive(Clone, Copy)]
pub struct Slots<'a>(pub(super) &'a Mapped);

impl<'a> Slots<'a> {
    fn queue(self, cursors: &'a Cursors, which: usize) -> Option<BufferQueue<'a>> {
        let Mapped { mapping, geometry, .. } = self.0;
        BufferQueue::new(cursors, mapping.slice(geometry.cells(which), geometry.cell_count()))
    }

    pub(super) fn released(self) -> Option<BufferQueue<'a>> {
        self.queue(&self.0.control().released, 0)
    }

    pub(super) fn pending(self) -> Option<BufferQueue<'a>> {
        self.queue(&self.0.control().pending, 1)
    }

    pub(super) fn count(self) -> u32 {
        self.0.geometry.slot_count as u32
    }

    /// Where a slot is in the mapping. A number that is too large stands for the last.
    pub(super) fn offset(self, slot: u32) -> usize {
        let geometry = &self.0.geometry;
        geometry.ring() + (slot as usize).min(geometry.slot_count - 1) * geometry.slot_size
    }

    pub(super) fn words(self, slot: u32) -> &'a [AtomicU64] {
        self.0.mapping.slice(self.offset(slot), self.0.geometry.slot_size / 8)
    }

    /// For each slot, when it was last released: zero if never, or [`HELD`]. They spare a snapshot
    /// the reading of old slots, and order nothing.
    pub(super) fn times(self) -> &'a [AtomicU64] {
        self.0.mapping.slice(self.0.geometry.slot_times(), self.0.geometry.slot_count)
    }

    /// Asked before touching a slot, since a read and then a write would be two page faults.
    pub(super) fn was_used(self, slot: u32) -> bool {
        self.times().get(slot as usize).is_some_and(|time| time.load(Relaxed) != 0)
    }

    pub(super) fn used_bytes(self, slot: u32) -> usize {
        slot::buffers(self.words(slot)).map(|(_, words)| size_of_val(words)).sum()
    }

    /// Fills the queue of a new log.
    pub(super) fn release_all(self) {
        let Some(released) = self.released() else { return };
        for slot in 0..self.count() {
            released.release(slot);
        }
    }

    /// Whether a thread without a slot might get one.
    pub fn has_any(self) -> bool {
        [self.released(), self.pending()].iter().flatten().any(|queue| queue.available() > 0)
    }

    /// Takes the seat's slot, if it has one, which the caller then holds.
    pub(super) fn take_from(self, seat: &Seat) -> Option<u32> {
        let slot = seat.give_up_slot()?;
        self.times().get(slot as usize)?.store(self.0.clock.now().0, Relaxed);
        Some(slot)
    }

    /// Gives back the seat's slot, if it has one.
    pub(super) fn release_from(self, seat: &Seat) {
        let Some(slot) = self.take_from(seat) else { return };
        let is_pending = self.0.mode == Mode::Stream
            || self.used_bytes(slot) + SPARE_ROOM <= self.0.geometry.slot_size;
        if let Some(queue) = if is_pending { self.pending() } else { self.released() } {
            queue.release(slot);
        }
    }

    /// Empties a slot that the caller holds, and counts what it held.
    pub(super) fn recycle(self, slot: u32) {
        let Some(time) = self.times().get(slot as usize) else { return };
        let time = time.load(Relaxed);
        if time == 0 {
            // One call is several times faster than a fault for each page.
            let len = self.0.geometry.slot_size;
            return self.0.mapping.advise(self.offset(slot), len, Advice::LinuxPopulateWrite);
        }
        if time & SAVED == 0 {
            let totals = self.0.totals();
            let total = match self.0.mode {
                Mode::Stream => &totals.lost_events,
                _ => &totals.overwritten_events,
            };
            total.fetch_add(self.events_since_clearing(slot, Ticks(time)), Relaxed);
        }
        self.0.control().recycled_until.fetch_max(time & !SAVED, Relaxed);
        slot::recycle(self.words(slot));
    }

    /// The caller holds the slot, which was released at `released`.
    fn events_since_clearing(self, slot: u32, released: Ticks) -> u64 {
        let cleared = Ticks(self.0.window_start().load(Relaxed));
        if released < cleared {
            return 0;
        }
        let mut events = 0;
        for (header, words) in slot::buffers(self.words(slot)) {
            if cleared.0 == 0 || shared::load::<BufferHeader>(words).start.ticks.get() >= cleared.0
            {
                events += header.events();
            } else {
                // SAFETY: the caller holds the slot.
                let times = unsafe { buffer::records(words) }.flatten().filter_map(event_time);
                events += times.filter(|&ticks| ticks >= cleared).count() as u64;
            }
        }
        events
    }

    /// The offset of the slot that has the buffer at `address`.
    fn offset_around(self, address: usize) -> Option<usize> {
        let Mapped { mapping, geometry, .. } = self.0;
        let slot =
            address.checked_sub(mapping.addresses().start + geometry.ring())? / geometry.slot_size;
        (slot < geometry.slot_count).then(|| self.offset(slot as u32))
    }

    /// Puts private zeros in place of the slot that has the buffer at `address`, in this process.
    /// Gives what [`uncover`](Self::uncover) needs.
    ///
    /// # Safety
    ///
    /// The process must have one thread, with signals blocked.
    pub unsafe fn cover(self, address: usize) -> Option<usize> {
        let offset = self.offset_around(address)?;
        // SAFETY: the caller's promise.
        unsafe { self.0.mapping.set_aside(offset, self.0.geometry.slot_size) }.ok()
    }

    /// # Safety
    ///
    /// The arguments must be that of a call of `cover` and its result, given here once.
    pub unsafe fn uncover(self, address: usize, aside: usize) {
        if let Some(offset) = self.offset_around(address) {
            // SAFETY: the caller's promise.
            unsafe { self.0.mapping.put_back(offset, self.0.geometry.slot_size, aside) };
        }
    }
}
