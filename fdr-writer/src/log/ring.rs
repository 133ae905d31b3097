//! The ring: who holds which slot, and how buffers begin and end in them.
//!
//! A slot is in one of three hands. A *thread* holds it and appends to its last buffer. The
//! *pending* queue has it if a thread ended and left room, so that the next thread begins its buffer
//! there and short threads cost only the bytes that they use. The *released* queue has it when it is
//! full, and hands the oldest out to be recycled. Everything here is signal-safe.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::header::Mode;
use fdr_core::queue::{BufferQueue, Cursors};
use fdr_core::record::{EndReason, MetaKind, Record, Records, Word};
use fdr_core::{Ticks, slot};
use zerocopy::IntoBytes;

use super::Log;
use super::seats::Seat;
use crate::sys::mapping::{self, Shared};

const HEADER_LEN: usize = size_of::<BufferHeader>();
/// A slot with less room than this is full.
const SPARE_ROOM: usize = 4 * HEADER_LEN;

/// A slot's time while a thread holds it.
pub(super) const HELD: u64 = u64::MAX >> 1;
/// Set in a slot's time once its buffer is among the saved buffers.
pub(super) const SAVED: u64 = 1 << 63;

/// A [`BufferHeader`] that a thread is appending after.
#[repr(C)]
pub struct LiveBuffer {
    /// The length, and in the high half the overhead.
    pub commit: AtomicU64,
    marked: AtomicU64,
    pub limit: AtomicU32,
    pub time_high: AtomicU32,
    pub stack_base: AtomicU64,
    generation: AtomicU64,
    word: AtomicU64,
    start: [AtomicU64; size_of::<NewBuffer>() / 8],
}

// SAFETY: every field is an atomic.
unsafe impl Shared for LiveBuffer {}

const _: () = assert!(size_of::<LiveBuffer>() == HEADER_LEN);
const _: () = assert!(std::mem::offset_of!(LiveBuffer, generation) == 8 * slot::GENERATION_WORD);

/// The buffer of a thread that has none. Nothing fits in it.
pub static FULL_BUFFER: LiveBuffer = LiveBuffer {
    commit: AtomicU64::new(0),
    marked: AtomicU64::new(0),
    limit: AtomicU32::new(0),
    time_high: AtomicU32::new(0),
    stack_base: AtomicU64::new(0),
    generation: AtomicU64::new(0),
    word: AtomicU64::new(0),
    start: [const { AtomicU64::new(0) }; _],
};

impl LiveBuffer {
    /// What to add to a commit word for `bytes` more, of which `events` records are events.
    pub const fn growth(bytes: usize, events: usize) -> u64 {
        ((bytes - 8 * events) << 32 | bytes) as u64
    }

    /// The committed words, with the header, and the one after them that is kept free for EOB.
    ///
    /// Only the buffer's thread calls this, so its loads order nothing.
    pub fn words(&self) -> Option<(&[AtomicU64], &AtomicU64)> {
        let len = self.commit.load(Relaxed) as u32;
        (HEADER_LEN as u32..=self.limit.load(Relaxed)).contains(&len).then(|| {
            // SAFETY: `Log::open_buffer` set the limit one word short of the slot's end, and exposed
            // the mapping's provenance.
            let words = unsafe {
                std::slice::from_raw_parts(
                    std::ptr::with_exposed_provenance(&raw const *self as usize),
                    len as usize / 8 + 1,
                )
            };
            words.split_last().map(|(free, words)| (words, free))
        })?
    }

    /// Whether `bytes` more fit. Only the buffer's thread asks.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.commit.load(Relaxed) as u32 as usize + bytes <= self.limit.load(Relaxed) as usize
    }

    /// Changes the thread's name in an open buffer.
    pub fn rename(&self, name: &[u8; 32]) {
        if self.words().is_some() {
            mapping::store_bytes(&self.start[std::mem::offset_of!(NewBuffer, name) / 8..], name);
        }
    }

    /// Writes EOB. The caller is the buffer's thread, with signals blocked.
    pub fn close(&self, reason: EndReason) {
        if let Some((_, free)) = self.words() {
            free.store(Word::meta(MetaKind::END_OF_BUFFER, 0, reason.0.into()).bits(), Relaxed);
            self.limit.store(0, Relaxed);
            // Pairs with the load of the length in `slot::buffers`.
            self.commit.store(self.commit.load(Relaxed) + Self::growth(8, 0), Release);
        }
    }
}

/// The records of a buffer.
///
/// # Safety
///
/// The caller must hold its slot, and not append while the result lives.
pub unsafe fn records(buffer: &[AtomicU64]) -> Records<'_> {
    // SAFETY: only the holder writes to a slot.
    Records::new(
        unsafe { mapping::frozen(buffer) }.get(BufferHeader::RECORDS_OFFSET..).unwrap_or_default(),
    )
}

/// When a record happened, if it is an event.
pub(super) fn event_time(record: Record<'_>) -> Option<Ticks> {
    match record {
        Record::Call(call) => Some(call.ticks),
        Record::Meta(meta) => meta.event().map(|(ticks, _)| ticks),
    }
}

impl Log {
    fn queue<'a>(&'a self, cursors: &'a Cursors, which: usize) -> Option<BufferQueue<'a>> {
        BufferQueue::new(
            cursors,
            self.mapping.slice(self.geometry.cells(which), self.geometry.cell_count()),
        )
    }

    pub(super) fn released(&self) -> Option<BufferQueue<'_>> {
        self.queue(&self.control().released, 0)
    }

    pub(super) fn pending(&self) -> Option<BufferQueue<'_>> {
        self.queue(&self.control().pending, 1)
    }

    fn slot_offset(&self, slot: u32) -> usize {
        self.geometry.ring()
            + (slot as usize).min(self.geometry.slot_count - 1) * self.geometry.slot_size
    }

    pub(super) fn slot(&self, slot: u32) -> &[AtomicU64] {
        self.mapping.slice(self.slot_offset(slot), self.geometry.slot_size / 8)
    }

    /// For each slot, when it was last released: zero if never, or [`HELD`]. They spare a snapshot
    /// the reading of old slots, and order nothing.
    pub(super) fn slot_times(&self) -> &[AtomicU64] {
        self.mapping.slice(self.geometry.slot_times(), self.geometry.slot_count)
    }

    pub(super) fn fill_ring(&self) {
        self.released().inspect(|queue| {
            (0..self.geometry.slot_count as u32).for_each(|slot| queue.release(slot))
        });
    }

    /// The offset and the length of the slot that has the buffer at `address`.
    fn slot_around(&self, address: usize) -> Option<(usize, usize)> {
        let in_ring = address.checked_sub(self.mapping.addresses().start + self.geometry.ring())?;
        let slot = Some(in_ring / self.geometry.slot_size)
            .filter(|&slot| slot < self.geometry.slot_count)?;
        Some((self.slot_offset(slot as u32), self.geometry.slot_size))
    }

    /// Puts private zeros in place of the slot that has the buffer at `address`, in this process.
    /// Gives what [`uncover_slot`](Self::uncover_slot) needs.
    ///
    /// # Safety
    ///
    /// The process must have one thread, with signals blocked.
    pub unsafe fn cover_slot(&self, address: usize) -> Option<usize> {
        let (offset, len) = self.slot_around(address)?;
        // SAFETY: the caller's promise.
        unsafe { self.mapping.set_aside(offset, len) }.ok()
    }

    /// # Safety
    ///
    /// The arguments must be that of a call of `cover_slot` and its result, given here once.
    pub unsafe fn uncover_slot(&self, address: usize, aside: usize) {
        if let Some((offset, len)) = self.slot_around(address) {
            // SAFETY: the caller's promise.
            unsafe { self.mapping.put_back(offset, len, aside) };
        }
    }

    /// The most bytes that one append can take.
    pub fn largest_append(&self) -> usize {
        self.geometry.slot_size - HEADER_LEN - 64
    }

    /// Whether a thread without a slot might get one.
    pub fn has_slots(&self) -> bool {
        [self.released(), self.pending()].iter().flatten().any(|queue| queue.available() > 0)
    }

    /// Gives back the seat's slot, if it has one.
    pub fn release_slot(&self, seat: &Seat) {
        let Some(slot) = self.give_up_slot(seat) else { return };
        let has_room = || self.geometry.slot_size - self.used_bytes(slot) >= SPARE_ROOM;
        let queue =
            if self.mode == Mode::Stream || has_room() { self.pending() } else { self.released() };
        queue.inspect(|queue| queue.release(slot));
    }

    /// The seat forgets its slot first: a kill may then leak the slot, but never frees it twice.
    pub(super) fn give_up_slot(&self, seat: &Seat) -> Option<u32> {
        let slot = seat.slot.swap(0, Relaxed).checked_sub(1)?;
        self.slot_times().get(slot as usize)?.store(self.clock.now().0, Relaxed);
        Some(slot)
    }

    fn used_bytes(&self, slot: u32) -> usize {
        slot::buffers(self.slot(slot)).map(|(_, words)| size_of_val(words)).sum()
    }

    /// Releases the seat's slot and begins a buffer with room for `bytes`, unless every slot is held.
    ///
    /// Fills in the times of `start`, after any saving, so that the buffer's first call is not charged.
    pub fn open_buffer(
        &self,
        seat: &Seat,
        mut start: NewBuffer,
        bytes: usize,
    ) -> Option<&LiveBuffer> {
        let (slot, used) = if self.mode == Mode::Stream {
            (self.next_stream_slot(seat)?, 0)
        } else {
            self.release_slot(seat);
            self.spare_slot(bytes).or_else(|| Some((self.oldest_slot()?, 0)))?
        };
        seat.slot.store(slot + 1, Relaxed);
        seat.thread.store(start.thread.get(), Relaxed);
        seat.sequence.store(start.sequence.get(), Relaxed);
        if used == 0 {
            self.recycle(slot);
        }
        self.slot_times().get(slot as usize)?.store(HELD, Relaxed);

        let buffer: &LiveBuffer = self.mapping.get(self.slot_offset(slot) + used)?;
        let (ticks, monotonic) = self.clock.quick_pair();
        (start.ticks, start.monotonic) = (ticks.0.into(), monotonic.0.into());
        let [_, marked]: [u64; 2] = zerocopy::transmute!(BlockHeader::new(BlockKind::BUFFER, 0));
        buffer.marked.store(marked, Relaxed);
        buffer.limit.store((self.geometry.slot_size - used - 8) as u32, Relaxed);
        buffer.time_high.store((ticks.0 >> 32) as u32, Relaxed);
        buffer.stack_base.store(start.stack_base.get(), Relaxed);
        buffer
            .word
            .store(Word::meta(MetaKind::NEW_BUFFER, size_of::<NewBuffer>(), 0).bits(), Relaxed);
        mapping::store_bytes(&buffer.start, start.as_bytes());
        // These two pair with the loads of the length and of the flags in `slot::buffers`.
        buffer.commit.store(LiveBuffer::growth(HEADER_LEN, 0), Release);
        if let Some((_, [_, flags, ..])) =
            slot::buffers(self.slot(slot)).last().filter(|_| used > 0)
        {
            flags.fetch_or(u64::from(BlockHeader::CONTINUED) << 24, Release);
        }
        Some(buffer)
    }

    /// A slot that an earlier thread has partly used, and the bytes that it used.
    fn spare_slot(&self, bytes: usize) -> Option<(u32, usize)> {
        loop {
            let slot = self.pending()?.acquire().ok()?;
            let used = self.used_bytes(slot);
            if used + self.geometry.slot_size - self.largest_append() + bytes
                <= self.geometry.slot_size
            {
                return Some((slot, used));
            }
            self.released()?.release(slot);
        }
    }

    /// The oldest released slot, passing over the latest few of each thread that still runs: when one
    /// thread stalls and another wraps the ring, the stalled one's history is the one that matters.
    fn oldest_slot(&self) -> Option<u32> {
        let (queue, slots) = (self.released()?, self.geometry.slot_count as u32);
        let kept = slots / 4 / self.seated_threads().max(1);
        let is_recent = |slot: u32| {
            slot::buffers(self.slot(slot)).last().is_some_and(|(_, words)| {
                let start = mapping::load::<BufferHeader>(words).start;
                self.seats().get(start.seat.get() as usize).is_some_and(|seat| {
                    seat.thread.load(Relaxed) == start.thread.get()
                        && seat.sequence.load(Relaxed).wrapping_sub(start.sequence.get()) <= kept
                })
            })
        };
        for _ in 0..slots / 2 {
            let slot = queue.acquire().ok()?;
            if !self.was_used(slot) || !is_recent(slot) {
                return Some(slot);
            }
            queue.release(slot);
        }
        queue.acquire().ok()
    }

    /// Asked before touching a slot, since a read and then a write would be two page faults.
    fn was_used(&self, slot: u32) -> bool {
        self.slot_times().get(slot as usize).is_some_and(|time| time.load(Relaxed) != 0)
    }

    /// Empties a slot that the caller holds, and counts what it held.
    fn recycle(&self, slot: u32) {
        let (words, Some(time)) = (self.slot(slot), self.slot_times().get(slot as usize)) else {
            return;
        };
        if !self.was_used(slot) {
            // One call is several times faster than a fault for each page.
            self.mapping.advise(
                self.slot_offset(slot),
                self.geometry.slot_size,
                libc::MADV_POPULATE_WRITE,
            );
            return;
        }
        let time = time.load(Relaxed);
        if time & SAVED == 0 {
            let total = if self.mode == Mode::Stream {
                &self.totals().lost_events
            } else {
                &self.totals().overwritten_events
            };
            total.fetch_add(self.events_since_clearing(words, Ticks(time)), Relaxed);
        }
        self.control().recycled_until.fetch_max(time & !SAVED, Relaxed);
        let (Some(commit), Some(generation)) = (words.first(), words.get(slot::GENERATION_WORD))
        else {
            return;
        };
        commit.store(0, Relaxed);
        // A copier that sees this generation sees the slot empty, by its first load in `slot::copy`.
        generation.store(generation.load(Relaxed).wrapping_add(1), Release);
        // Pairs with the last fence in `slot::copy`: one that sees what follows sees the generation.
        fence(Release);
    }

    fn events_since_clearing(&self, slot: &[AtomicU64], released: Ticks) -> u64 {
        let cleared = Ticks(self.window_start().load(Relaxed));
        let events = |(header, words): (BlockHeader, &[AtomicU64])| {
            if cleared.0 == 0
                || Ticks(mapping::load::<BufferHeader>(words).start.ticks.get()) >= cleared
            {
                return header.events();
            }
            // SAFETY: the caller holds the slot.
            unsafe { records(words) }
                .flatten()
                .filter_map(event_time)
                .filter(|&ticks| ticks >= cleared)
                .count() as u64
        };
        if released < cleared { 0 } else { slot::buffers(slot).map(events).sum() }
    }
}
