//! What a session keeps for each of its threads, in memory that a `fork` wipes.
//!
//! A thread takes a place at its first event, and holds it until it ends or finds the session
//! finalized. While it does, the machine code may be about to touch the place's gate, lane and buffer,
//! so [`remains`](super::remains) keeps those mapped. Everything here is signal-safe.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::triggers::OpenCalls;
use crate::sys::mapping::{Mapping, Shared};
use crate::sys::sys;

/// The most threads of one process that have a place at once. Others only count their calls.
const MAX_PLACES: usize = 32 << 10;
/// How many places a new thread checks for a dead holder before it takes one that was never used.
const CHECKS: usize = 2;

/// Which site words the machine code may serve: those below the limit for their path.
///
/// Zeros close the gate, so a `fork` or finalization sends the thread's next event to Rust, at no cost
/// to any event before it.
#[repr(C)]
pub struct Gate {
    pub entry_limit: AtomicU32,
    pub exit_limit: AtomicU32,
    pub count_limit: AtomicU32,
    pub id_limit: AtomicU32,
    /// The log's count of outside commands, for as long as the thread may use the log.
    pub commands: AtomicPtr<AtomicU32>,
}

// Each store here goes with the flag in `Session::finalize`: whoever opens a gate after that has
// closed it sees the flag.
impl Gate {
    pub fn set_limits(&self, limits: [u32; 4]) {
        let fields = [&self.entry_limit, &self.exit_limit, &self.count_limit, &self.id_limit];
        for (field, limit) in fields.into_iter().zip(limits) {
            field.store(limit, SeqCst);
        }
    }

    pub fn close(&self) {
        self.set_limits([0; 4]);
        self.commands.store(std::ptr::null_mut(), SeqCst);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.commands.load(Relaxed).is_null()
    }
}

pub static CLOSED_GATE: Gate = Gate {
    entry_limit: AtomicU32::new(0),
    exit_limit: AtomicU32::new(0),
    count_limit: AtomicU32::new(0),
    id_limit: AtomicU32::new(0),
    commands: AtomicPtr::new(std::ptr::null_mut()),
};

/// Only the holder writes the fields after `is_retired`. Others read them after a memory barrier.
#[repr(C, align(64))]
pub struct Place {
    pub gate: Gate,
    /// The id of the thread that has it, or zero.
    holder: AtomicU32,
    /// Set once the session may be freed, so that the holder must not look at it.
    pub is_retired: AtomicU32,
    /// The holder's [visits](super::visit) under way.
    pub visits: AtomicU32,
    /// Set if a holder has given it up at an event, which may have been a signal handler's.
    pub was_left_at_event: AtomicU32,
    /// Where the counters are of a holder that has no seat.
    pub lane: AtomicU64,
    /// The highest address of a lane that a holder has had.
    pub lanes_end: AtomicUsize,
    /// The address of the holder's latest buffer, or zero.
    pub buffer: AtomicUsize,
    pub open_calls: OpenCalls,
}

// SAFETY: every field is made of atomics.
unsafe impl Shared for Place {}

impl Place {
    #[inline]
    pub fn is_held_by(&self, tid: u32) -> bool {
        // Only the holder cares, so it orders nothing.
        self.holder.load(Relaxed) == tid
    }

    /// Whether a thread of the process `pid` that may still run has it.
    pub fn is_held(&self, pid: u32) -> bool {
        // Pairs with the store in `release`.
        let holder = self.holder.load(Acquire);
        holder != 0 && !sys::thread_is_gone(pid, holder)
    }

    pub fn release(&self) {
        self.gate.close();
        // Pairs with the exchange in `take_from` and the load in `is_held`.
        self.holder.store(0, Release);
    }

    fn take_from(&self, holder: u32, tid: u32) -> bool {
        // Pairs with the store in `release`, so the last holder's counts are visible.
        self.holder.load(Relaxed) == holder
            && self.holder.compare_exchange(holder, tid, Acquire, Relaxed).is_ok()
    }
}

/// What a process knows of itself in a session. It comes before the places, and is wiped with them.
#[repr(C, align(64))]
pub struct Process {
    /// An [`Owner`](crate::sys::identity::Owner), or zero before the first event.
    pub identity: AtomicU64,
    /// Changes of buffers under way.
    pub changes: AtomicU64,
    /// One more than the index of this process's first place, or zero. After a fork without the C
    /// library's handlers, the thread that forked still points at the gate that it had.
    first: AtomicUsize,
    next_check: AtomicUsize,
}

// SAFETY: every field is an atomic.
unsafe impl Shared for Process {}

/// A session's places.
pub struct Places {
    mapping: Mapping,
    /// Places from here on have never been used, in this process or in its ancestors.
    end: AtomicUsize,
}

impl Places {
    pub fn new() -> io::Result<Places> {
        let room = (sys::limit(libc::RLIMIT_AS as _) / 256) as usize / size_of::<Place>();
        let len = size_of::<Process>() + room.clamp(64, MAX_PLACES) * size_of::<Place>();
        Ok(Places { mapping: Mapping::wiped_on_fork(len)?, end: AtomicUsize::new(0) })
    }

    #[inline]
    pub fn process(&self) -> &Process {
        // SAFETY: `new` made room for it, and `trimmed` keeps it.
        unsafe { self.mapping.get(0).unwrap_unchecked() }
    }

    fn between(&self, start: usize, end: usize) -> &[Place] {
        let offset = size_of::<Process>() + start * size_of::<Place>();
        self.mapping.slice(offset, end.saturating_sub(start))
    }

    /// Those that some thread of this process has had.
    pub fn used(&self) -> &[Place] {
        // With the changes in `take`: either `finalize` closes a new gate, or its opener sees the flag.
        let first = self.process().first.load(SeqCst).checked_sub(1);
        first.map_or(&[], |first| self.between(first, self.end.load(SeqCst)))
    }

    /// Finds the thread `tid` of the process `pid` a place.
    pub fn take(&self, pid: u32, tid: u32) -> Option<&Place> {
        let _ = self.process().first.compare_exchange(0, self.end.load(SeqCst) + 1, SeqCst, SeqCst);
        let used = self.used();
        let free = || used.iter().find(|place| place.take_from(0, tid));
        // A thread that ends without the C library's destructors keeps its place.
        let of_the_dead = || {
            // Only spreads the checks.
            let first = self.process().next_check.fetch_add(CHECKS, Relaxed);
            let first = first.checked_rem(used.len())?;
            let place = used.iter().cycle().skip(first).take(CHECKS).find(|place| {
                let holder = place.holder.load(Relaxed);
                holder != 0 && sys::thread_is_gone(pid, holder) && place.take_from(holder, tid)
            })?;
            place.gate.close();
            place.visits.store(0, Relaxed);
            Some(place)
        };
        let unused = || loop {
            let at = |index| self.between(index, index + 1).first();
            let more = |end: usize| at(end).and(Some(end + 1));
            let place = at(self.end.fetch_update(SeqCst, SeqCst, more).ok()?)?;
            if place.take_from(0, tid) {
                return Some(place);
            }
        };
        let place = free().or_else(of_the_dead).or_else(unused)?;
        place.open_calls.clear();
        Some(place)
    }

    /// Frees them all, in a child whose one thread has forgotten its own. The kernel has zeroed them
    /// already, if it is new enough.
    pub fn wipe(&self) {
        self.mapping.advise(0, usize::MAX, libc::MADV_DONTNEED);
        self.end.store(0, SeqCst);
    }

    /// Unmaps the places that were never used. No thread may take one afterwards.
    pub fn trimmed(self) -> Option<Places> {
        let start = self.mapping.addresses().start;
        let len = size_of::<Process>() + self.end.load(SeqCst) * size_of::<Place>();
        let mapping = self.mapping.keep(std::iter::once(start..start + len).collect()).pop()?;
        Some(Places { mapping, end: self.end })
    }
}
