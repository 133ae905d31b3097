//! The supervisor's *watcher* as the processes of a recording reach it, and the ring as that sees it.
//!
//! No thread that records ever waits for the watcher.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use fdr_core::block::BlockHeader;
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::slot;

use super::layout::WatcherCells;
use super::mapped::Mapped;
use super::slots::{HELD, Slots};
use crate::append::shared;
use crate::sys::wait;

/// The watcher is woken this many times in a lap of the ring.
const WAKEUPS_PER_LAP: u32 = 8;
/// How long a copy of the log waits for a watcher, which may have been killed.
const PATIENCE: Duration = Duration::from_millis(500);

/// A request to bring the watcher's blocks up to date.
#[derive(Clone, Copy)]
pub struct Request {
    number: u32,
    pub wants_run: bool,
}

#[derive(Clone, Copy)]
pub struct Watch<'a>(pub(super) &'a Mapped);

impl<'a> Watch<'a> {
    fn cells(self) -> &'a WatcherCells {
        &self.0.control().watcher
    }

    /// Whether there is a watcher. That only saves work, and orders nothing.
    pub fn is_present(self) -> bool {
        self.cells().is_present.load(Relaxed) != 0
    }

    pub fn set_present(self, is_present: bool) {
        self.cells().is_present.store(is_present.into(), Relaxed);
    }

    /// Signal-safe.
    pub fn wake(self) {
        // Pairs with the load in `wakeups`.
        self.cells().wakeups.fetch_add(1, Release);
        wait::wake(&self.cells().wakeups);
    }

    /// Says that a buffer has been begun. Signal-safe.
    pub(super) fn note_buffer(self) {
        let every = (Slots(self.0).count() / WAKEUPS_PER_LAP).max(1);
        // Only spaces the wake-ups.
        if self.is_present() && self.cells().buffers.fetch_add(1, Relaxed).is_multiple_of(every) {
            self.wake();
        }
    }

    /// The count of wake-ups, to be read before looking for work.
    pub fn wakeups(self) -> u32 {
        // Pairs with the addition in `wake`.
        self.cells().wakeups.load(Acquire)
    }

    /// Sleeps until there has been a wake-up since `seen`, or for `timeout`.
    pub fn wait(self, seen: u32, timeout: Duration) {
        wait::for_change(&self.cells().wakeups, seen, timeout);
    }

    /// Has the watcher bring its blocks up to the present, and waits for that.
    pub(super) fn ask(self, wants_run: bool) {
        if !self.is_present() {
            return;
        }
        let cells = self.cells();
        cells.wants_run.fetch_or(wants_run.into(), Relaxed);
        // Pairs with the load in `request`.
        let own = cells.asked.fetch_add(1, Release).wrapping_add(1);
        self.wake();
        let began = Instant::now();
        while let Some(left) = PATIENCE.checked_sub(began.elapsed()) {
            // Pairs with the store in `serve`.
            let served = cells.served.load(Acquire);
            if served.wrapping_sub(own) as i32 >= 0 || !self.is_present() {
                return;
            }
            wait::for_change(&cells.served, served, left);
        }
        // Later copies need not wait for it, unless it comes back and says so.
        self.set_present(false);
    }

    /// The latest request, unless that has been served.
    pub fn request(self) -> Option<Request> {
        // Pairs with the addition in `ask`.
        let number = self.cells().asked.load(Acquire);
        (number != self.cells().served.load(Relaxed))
            .then(|| Request { number, wants_run: self.cells().wants_run.swap(0, Relaxed) != 0 })
    }

    pub fn serve(self, request: Request) {
        // Pairs with the load in `ask`.
        self.cells().served.store(request.number, Release);
        wait::wake(&self.cells().served);
    }

    /// For each slot, a number that changes when a thread gives it up. Nothing while a thread holds it.
    pub fn releases(self) -> impl ExactSizeIterator<Item = Option<u64>> {
        Slots(self.0)
            .times()
            .iter()
            .map(|time| Some(time.load(Relaxed)).filter(|&time| time != HELD))
    }

    /// The bytes of the ring.
    pub fn ring_len(self) -> usize {
        self.0.geometry.slot_size * self.0.geometry.slot_count
    }

    /// Whether the ring has wrapped, or may before long.
    pub fn is_wrapping(self) -> bool {
        let unused = self.releases().filter(|&release| release == Some(0)).count();
        2 * unused <= self.releases().len()
    }

    /// The start and the prefix of each buffer in a slot. Nothing if that was recycled meanwhile.
    pub fn peek(self, slot: u32) -> Option<Vec<(NewBuffer, BlockHeader)>> {
        let words = Slots(self.0).words(slot);
        let of =
            |(block, words): (BlockHeader, _)| (shared::load::<BufferHeader>(words).start, block);
        slot::unless_recycled(words, || slot::buffers(words).map(of).collect())
    }

    /// Appends a slot's buffers to `out`, unless it is recycled meanwhile.
    pub fn copy(self, slot: u32, out: &mut Vec<u64>) {
        slot::copy(Slots(self.0).words(slot), self.0.header().min_duration.get() != 0, out);
    }
}
