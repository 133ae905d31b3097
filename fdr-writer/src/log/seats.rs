//! Who may take a seat from whom. `fdr_core::seats` has the table itself.
//!
//! A seat is taken from its owner only on the kernel's word that the thread is gone.

use std::sync::atomic::Ordering::Relaxed;

use fdr_core::seats::{self, Seat};

use super::mapped::Mapped;
use super::slots::Slots;
use crate::sys::clock;
use crate::sys::identity::{self, Owner, Status};

/// How many seats a new thread checks for a dead owner before it takes one that was never used.
const CHECKS: usize = 4;

/// A log's seats. All but [`living_processes`](Self::living_processes) is signal-safe.
#[derive(Clone, Copy)]
pub struct Seats<'a>(pub(super) &'a Mapped);

impl<'a> Seats<'a> {
    pub fn table(self) -> seats::Seats<'a> {
        let Mapped { mapping, geometry, .. } = self.0;
        let all = mapping.slice(geometry.seats(), geometry.seat_count());
        seats::Seats::new(&self.0.control().seats, all)
    }

    /// Finds the calling thread a seat, and gives its index. `image` is its [`identity::image`].
    pub fn take(self, me: Owner, image: u32) -> Option<usize> {
        let table = self.table();
        let mut index = table.take_free(me.0);
        if index.is_none() {
            self.evict_the_dead(me, CHECKS);
            index = table.take_free(me.0).or_else(|| table.take_unused(me.0));
        }
        let seat = table.get(index?)?;
        seat.image.store(image, Relaxed);
        seat.since.store(clock::read(libc::CLOCK_BOOTTIME).0, Relaxed);
        index
    }

    /// Frees a seat, and the slot that it holds.
    pub fn leave(self, seat: &Seat) {
        Slots(self.0).release_from(seat);
        self.table().leave(seat);
    }

    fn evict_if(self, seat: &Seat, me: Owner, is_gone: impl Fn(Owner) -> bool) {
        if let Some(owner) = seat.owner()
            && is_gone(Owner(owner))
            && seat.take_over(owner, me.0)
        {
            self.leave(seat);
        }
    }

    /// Looks at the next `checks` seats, and frees those of threads that are gone, with their slots.
    /// Each takes a system call.
    pub fn evict_the_dead(self, me: Owner, checks: usize) {
        for seat in self.table().next_to_check(checks) {
            self.evict_if(seat, me, |owner| owner.is_gone(me));
        }
    }

    /// Takes a seat for the process itself, by which others know that it may still write. The seat is
    /// never left, only taken over. Frees those that the process had before it called `exec`.
    pub fn register_process(self, me: Owner) {
        let image = identity::image();
        for seat in self.table().used() {
            let is_earlier_image =
                |owner: Owner| owner.with_tid(me.tid()) == me && seat.image.load(Relaxed) != image;
            self.evict_if(seat, me, is_earlier_image);
        }
        self.take(me, image);
    }

    /// Whether no thread of the process `pid` that may still run has a seat.
    pub fn is_process_gone(self, pid: u32, me: Owner) -> bool {
        let owners = self.table().used().iter().filter_map(Seat::owner).map(Owner);
        pid != me.pid() && owners.filter(|owner| owner.pid() == pid).all(|owner| owner.is_gone(me))
    }

    /// The processes with a seat that still run, as far as the caller can tell.
    pub fn living_processes(self) -> impl Iterator<Item = u32> {
        let me = Owner::this_process();
        self.table().used().iter().filter_map(move |seat| {
            let owner = Owner(seat.owner()?);
            if !owner.is_comparable(me) {
                return None;
            }
            let status = Status::of(owner.pid())?;
            let has_reused_the_id = status.started > seat.since.load(Relaxed);
            let has_ended = status.is_zombie && status.threads == 1;
            (!has_reused_the_id && !has_ended).then_some(owner.pid())
        })
    }
}
