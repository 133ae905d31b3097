//! The table of recording threads.
//!
//! A thread takes a seat at its first event and leaves it when it ends. A seat says which slot its
//! thread holds, so that when a thread dies without a word (a kill, `_exit`, `exec`), another can
//! give the slot back and take the seat over. That needs the kernel's word that the thread is gone.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Log;
use crate::sys::identity::{Owner, Status};
use crate::sys::mapping::Shared;

/// The most threads of one recording that can record at once.
pub const MAX_SEATS: usize = 8192;
/// How many seats a new thread checks for a dead owner before it takes one that was never used.
const CHECKS: usize = 4;

#[repr(C)]
pub(super) struct Cursors {
    /// Seats from here on have never been used.
    used: AtomicU32,
    taken: AtomicU32,
    next_check: AtomicU32,
}

/// One recording thread. The owner alone writes the fields after `owner`; what others read of them
/// is a hint, so they order nothing.
#[repr(C, align(64))]
pub struct Seat {
    /// An [`Owner`], or zero.
    owner: AtomicU64,
    /// Where its counters are.
    pub lane: AtomicU64,
    /// When it was taken, by `CLOCK_BOOTTIME`: a process that started later has reused the id.
    since: AtomicU64,
    /// The owner's [`image`](crate::sys::identity::image).
    image: AtomicU32,
    /// The slot that it holds, plus 1.
    pub(super) slot: AtomicU32,
    /// The thread's number.
    pub(super) thread: AtomicU32,
    /// The sequence number of the thread's latest buffer.
    pub(super) sequence: AtomicU32,
}

// SAFETY: every field is an atomic.
unsafe impl Shared for Seat {}

impl Seat {
    fn owner(&self) -> Option<Owner> {
        // Pairs with the store in `Log::leave_seat`.
        Some(Owner(self.owner.load(Acquire))).filter(|owner| owner.0 != 0)
    }

    fn change_owner(&self, from: Owner, to: Owner) -> bool {
        // Pairs with the store in `Log::leave_seat`, so the last owner's counts are visible.
        self.owner.compare_exchange(from.0, to.0, AcqRel, Relaxed).is_ok()
    }
}

impl Log {
    pub fn seats(&self) -> &[Seat] {
        self.mapping.slice(self.geometry.seats(), self.geometry.seat_count())
    }

    fn used_seats(&self) -> &[Seat] {
        // A stale count only hides a seat that has just been taken.
        self.seats().get(..self.control().seats.used.load(Relaxed) as usize).unwrap_or(self.seats())
    }

    /// About how many threads are recording.
    pub(super) fn seated_threads(&self) -> u32 {
        self.control().seats.taken.load(Relaxed)
    }

    /// Finds the calling thread a seat, and gives its index. Signal-safe.
    pub fn take_seat(&self, me: Owner, image: u32) -> Option<usize> {
        let cursors = &self.control().seats;
        let free = || {
            self.used_seats()
                .iter()
                .position(|seat| seat.owner().is_none() && seat.change_owner(Owner(0), me))
        };
        let after_checks = || {
            self.evict_the_dead(me, CHECKS);
            free()
        };
        let unused = || loop {
            let more =
                |used: u32| Some(used + 1).filter(|&used| used as usize <= self.seats().len());
            let index = cursors.used.fetch_update(Relaxed, Relaxed, more).ok()? as usize;
            if self.seats().get(index)?.change_owner(Owner(0), me) {
                return Some(index);
            }
        };
        let index = free().or_else(after_checks).or_else(unused)?;
        let seat = self.seats().get(index)?;
        seat.image.store(image, Relaxed);
        seat.since.store(crate::sys::sys::read_clock(libc::CLOCK_BOOTTIME), Relaxed);
        cursors.taken.fetch_add(1, Relaxed);
        Some(index)
    }

    /// Frees a seat, and the slot that it holds. Signal-safe.
    pub fn leave_seat(&self, seat: &Seat) {
        self.release_slot(seat);
        seat.thread.store(0, Relaxed);
        // A kill can leave the count too high or too low, and it is only a hint.
        let _ =
            self.control().seats.taken.fetch_update(Relaxed, Relaxed, |taken| taken.checked_sub(1));
        // Pairs with the loads in `Seat::owner` and `Seat::change_owner`.
        seat.owner.store(0, Release);
    }

    fn evict(&self, seat: &Seat, me: Owner, is_gone: impl Fn(Owner) -> bool) {
        if seat.owner().is_some_and(|owner| is_gone(owner) && seat.change_owner(owner, me)) {
            self.leave_seat(seat);
        }
    }

    /// Looks at the next `checks` seats, and frees those of threads that are gone, with their slots.
    /// Each takes a system call. Signal-safe.
    pub fn evict_the_dead(&self, me: Owner, checks: usize) {
        let used = self.used_seats();
        // Only spreads the checks.
        let first = self.control().seats.next_check.fetch_add(checks as u32, Relaxed) as usize;
        let start = first.checked_rem(used.len()).unwrap_or(0);
        for seat in used.iter().cycle().skip(start).take(checks.min(used.len())) {
            self.evict(seat, me, |owner| owner.is_gone(me));
        }
    }

    /// Frees the seats that this process had before it called `exec`.
    fn evict_earlier_image(&self, me: Owner, image: u32) {
        for seat in self.used_seats() {
            self.evict(seat, me, |owner| {
                owner.with_tid(me.tid()) == me && seat.image.load(Relaxed) != image
            });
        }
    }

    /// Takes a seat for the process itself, by which others know that it may still write. The seat is
    /// never left, only taken over.
    pub fn register_process(&self, me: Owner) {
        let image = crate::sys::identity::image();
        self.evict_earlier_image(me, image);
        self.take_seat(me, image);
    }

    /// The processes with a seat that still run, as far as the caller can tell.
    pub fn living_processes(&self) -> impl Iterator<Item = u32> {
        let me = Owner::this_process();
        self.used_seats().iter().filter_map(move |seat| {
            let pid = seat.owner().filter(|owner| owner.is_comparable(me))?.pid();
            let status = Status::of(pid)?;
            (status.started <= seat.since.load(Relaxed)
                && !(status.is_zombie && status.threads == 1))
                .then_some(pid)
        })
    }
}
