//! The table of recording threads, over memory that processes share.
//!
//! A thread takes a seat at its first event and leaves it when it ends. A seat says which slot its
//! thread holds, so that when a thread dies without a word (a kill, `_exit`, `exec`), another can take
//! the seat over and give the slot back. One exchange of the owner decides who has a seat. Nothing
//! waits, allocates or panics, and all zeros is an empty table.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::primitive::{AtomicU32, AtomicU64};

/// The owner of a free seat.
const NOBODY: u64 = 0;

/// Hints about a table, which order nothing.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Cursors {
    /// Seats from here on have never been used.
    used: AtomicU32,
    taken: AtomicU32,
    next_check: AtomicU32,
}

/// One recording thread. The owner alone writes the fields after `owner`; what others read of them
/// is a hint, so they order nothing.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Seat {
    owner: AtomicU64,
    /// Where its counters are. They stay with the seat.
    pub counters: AtomicU64,
    /// When it was taken, by `CLOCK_BOOTTIME`: a process that started later has reused the id.
    pub since: AtomicU64,
    /// A number that the owner's `exec` changes.
    pub image: AtomicU32,
    /// The slot that it holds, plus 1.
    slot: AtomicU32,
    /// The thread's number.
    pub thread: AtomicU32,
    /// The sequence number of the thread's latest buffer.
    pub sequence: AtomicU32,
    /// The open call that will first be taken for a hang.
    pub watched: WatchedCall,
}

/// An open call with a limit, as the service sees it.
#[derive(Debug, Default)]
#[repr(C)]
pub struct WatchedCall {
    /// When it began. Zero if there is none, and while the other fields change.
    pub start: AtomicU64,
    /// The stack pointer of its entry, and in the high 16 bits the low ones of the word that it pointed at.
    pub stack: AtomicU64,
    /// Its function's id, in the low bits.
    pub function: AtomicU32,
    /// For how long it may stay open, in the writer's units.
    pub patience: AtomicU32,
}

impl Seat {
    /// Who has it.
    pub fn owner(&self) -> Option<u64> {
        // Pairs with the store in `Seats::leave`.
        let owner = self.owner.load(Acquire);
        (owner != NOBODY).then_some(owner)
    }

    /// Makes it `new`'s if it is `old`'s. Of several who try, one succeeds.
    pub fn take_over(&self, old: u64, new: u64) -> bool {
        // Pairs with the store in `Seats::leave`, so the last owner's counts are visible.
        self.owner.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
    }

    /// The slot that the owner holds.
    pub fn slot(&self) -> Option<u32> {
        self.slot.load(Relaxed).checked_sub(1)
    }

    /// Notes that the owner has acquired a slot.
    pub fn hold_slot(&self, slot: u32) {
        self.slot.store(slot + 1, Relaxed);
    }

    /// Forgets the slot before the owner releases it: a kill may then leak it, but never frees it twice.
    pub fn give_up_slot(&self) -> Option<u32> {
        self.slot.swap(0, Relaxed).checked_sub(1)
    }
}

/// A view of a table.
#[derive(Clone, Copy, Debug)]
pub struct Seats<'a> {
    cursors: &'a Cursors,
    all: &'a [Seat],
}

impl<'a> Seats<'a> {
    /// The table with these seats.
    pub fn new(cursors: &'a Cursors, all: &'a [Seat]) -> Self {
        Seats { cursors, all }
    }

    /// The seat at an index.
    pub fn get(&self, index: usize) -> Option<&'a Seat> {
        self.all.get(index)
    }

    /// Those that some thread has had, perhaps without one that has just been taken.
    pub fn used(&self) -> &'a [Seat] {
        self.all.get(..self.cursors.used.load(Relaxed) as usize).unwrap_or(self.all)
    }

    /// About how many are taken. A kill can leave the count too high or too low.
    pub fn taken(&self) -> u32 {
        self.cursors.taken.load(Relaxed)
    }

    fn try_take(&self, index: usize, owner: u64) -> bool {
        let Some(seat) = self.all.get(index) else { return false };
        let is_ours = seat.owner().is_none() && seat.take_over(NOBODY, owner);
        if is_ours {
            self.cursors.taken.fetch_add(1, Relaxed);
        }
        is_ours
    }

    /// Takes a seat that another thread has left, and gives its index. `owner` is not zero.
    pub fn take_free(&self, owner: u64) -> Option<usize> {
        (0..self.used().len()).find(|&index| self.try_take(index, owner))
    }

    /// Takes a seat that was never used, and gives its index.
    pub fn take_unused(&self, owner: u64) -> Option<usize> {
        let one_more = |used: u32| ((used as usize) < self.all.len()).then(|| used + 1);
        loop {
            let index = self.cursors.used.fetch_update(Relaxed, Relaxed, one_more).ok()? as usize;
            // It counts as used now, so another thread may have found it free.
            if self.try_take(index, owner) {
                return Some(index);
            }
        }
    }

    /// Frees a seat that the caller has, and that holds no slot.
    pub fn leave(&self, seat: &Seat) {
        seat.thread.store(0, Relaxed);
        seat.watched.start.store(0, Relaxed);
        let _ = self.cursors.taken.fetch_update(Relaxed, Relaxed, |taken| taken.checked_sub(1));
        // Pairs with the loads in `Seat::owner` and `Seat::take_over`.
        seat.owner.store(NOBODY, Release);
    }

    /// The next `count` used seats in turn, to be checked for a dead owner.
    pub fn next_to_check(&self, count: usize) -> impl Iterator<Item = &'a Seat> + use<'a> {
        let used = self.used();
        let first = self.cursors.next_check.fetch_add(count as u32, Relaxed) as usize;
        let start = first.checked_rem(used.len()).unwrap_or(0);
        used.iter().cycle().skip(start).take(count.min(used.len()))
    }
}
