//! What a session keeps for each of its threads, in memory that a `fork` wipes.
//!
//! A thread takes a [`Member`] at its first event, and holds it until it ends or finds the session
//! finalized. While it does, the machine code may be about to touch the member's gate, counters and
//! buffer, so the host keeps those mapped. Everything here is signal-safe.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use rustix::mm::Advice;

use super::tasks::open::{OpenPolls, Poller};
use super::triggers::OpenCalls;
use crate::append::gate::Gate;
use crate::append::shared::Shared;
use crate::sys;
use crate::sys::mapping::Mapping;

/// The most threads of one process that are members at once. Others only count their calls.
const MAX_MEMBERS: usize = 32 << 10;
/// How many members a new thread checks for a dead holder before it takes one that was never used.
const CHECKS: usize = 2;

/// Only the holder writes the fields after `is_retired`. Others read them after a memory barrier.
#[repr(C, align(64))]
pub struct Member {
    pub gate: Gate,
    /// The id of the thread that has it, or zero.
    holder: AtomicU32,
    /// Set once the session may be freed, so that the holder must not look at it.
    pub is_retired: AtomicU32,
    /// The holder's visits under way.
    pub visits: AtomicU32,
    /// Set if a holder has given it up at an event, which may have been a signal handler's.
    pub was_left_at_event: AtomicU32,
    /// Where in the log the counters are of a holder that has no seat.
    pub counters: AtomicU64,
    /// The highest address in the tables that a holder may touch outside a visit: of counters, or of a pending call.
    pub counters_end: AtomicUsize,
    /// The address of the holder's latest buffer, or zero.
    pub buffer: AtomicUsize,
    /// What the events in that buffer have cost in Rust, counted in plain ones there.
    pub slow_events: AtomicU64,
    pub poller: Poller,
    pub open_polls: OpenPolls,
    pub open_calls: OpenCalls,
}

// SAFETY: every field is made of atomics.
unsafe impl Shared for Member {}

impl Member {
    /// # Safety
    ///
    /// The gate must be a member's.
    #[inline(always)]
    pub unsafe fn of(gate: &Gate) -> &Member {
        // SAFETY: the caller's promise. A member starts with its gate, in a mapping whose provenance is exposed.
        unsafe { &*std::ptr::with_exposed_provenance(std::ptr::from_ref(gate).addr()) }
    }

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

    /// Whether the machine code may yet touch its gate, counters and buffer.
    pub fn may_be_in_use(&self, pid: u32) -> bool {
        // The release of the member publishes the flag.
        self.is_held(pid) || self.was_left_at_event.load(Relaxed) != 0
    }

    /// For the holder. A signal handler may make it miss some.
    #[inline]
    pub fn add_slow_events(&self, count: u64) {
        self.slow_events.store(self.slow_events.load(Relaxed).wrapping_add(count), Relaxed);
    }

    pub fn is_visiting(&self) -> bool {
        // Pairs with the store in `Visit::drop`.
        self.visits.load(Acquire) != 0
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

/// What a process knows of itself in a session. It comes before the members, and is wiped with them.
#[repr(C, align(64))]
pub struct Process {
    /// An [`Owner`](crate::sys::identity::Owner), or zero before the first event.
    pub identity: AtomicU64,
    /// Its session's epoch, or zero before the first async call.
    pub epoch: AtomicU32,
    /// Changes of buffers under way.
    pub changes: AtomicU64,
    /// One more than the index of this process's first member, or zero. After a fork without the C
    /// library's handlers, the thread that forked still points at the gate that it had.
    first: AtomicUsize,
    next_check: AtomicUsize,
}

// SAFETY: every field is an atomic.
unsafe impl Shared for Process {}

/// The offset of the member at an index.
const fn offset(index: usize) -> usize {
    size_of::<Process>() + index * size_of::<Member>()
}

/// A session's members.
///
/// The accesses to `first` and `end` go with the flag in `Session::finalize`: either that closes a new
/// member's gate, or whoever opens it sees the flag.
pub struct Members {
    mapping: Mapping,
    /// Members from here on have never been used, in this process or in its ancestors.
    end: AtomicUsize,
}

impl Members {
    pub fn new() -> io::Result<Members> {
        let room = (sys::limit(libc::RLIMIT_AS as _) / 256) as usize / size_of::<Member>();
        let mapping = Mapping::wiped_on_fork(offset(room.clamp(64, MAX_MEMBERS)))?;
        Ok(Members { mapping, end: AtomicUsize::new(0) })
    }

    #[inline]
    pub fn process(&self) -> &Process {
        // SAFETY: `new` made room for it, and `trimmed` keeps it.
        unsafe { self.mapping.get(0).unwrap_unchecked() }
    }

    /// Those that some thread of this process has had.
    pub fn used(&self) -> &[Member] {
        let Some(first) = self.process().first.load(SeqCst).checked_sub(1) else { return &[] };
        self.mapping.slice(offset(first), self.end.load(SeqCst).saturating_sub(first))
    }

    /// Finds one for the thread `tid` of the process `pid`.
    pub fn take(&self, pid: u32, tid: u32) -> Option<&Member> {
        let _ = self.process().first.compare_exchange(0, self.end.load(SeqCst) + 1, SeqCst, SeqCst);
        let free = self.used().iter().find(|member| member.take_from(0, tid));
        let member =
            free.or_else(|| self.take_from_dead(pid, tid)).or_else(|| self.take_unused(tid))?;
        member.open_calls.clear();
        member.open_polls.clear();
        member.poller.epoch.store(0, Relaxed);
        Some(member)
    }

    /// A thread that ends without the C library's destructors stays a member.
    fn take_from_dead(&self, pid: u32, tid: u32) -> Option<&Member> {
        let used = self.used();
        // Only spreads the checks.
        let first = self.process().next_check.fetch_add(CHECKS, Relaxed).checked_rem(used.len())?;
        for member in used.iter().cycle().skip(first).take(CHECKS) {
            let holder = member.holder.load(Relaxed);
            if holder != 0 && sys::thread_is_gone(pid, holder) && member.take_from(holder, tid) {
                member.gate.close();
                member.visits.store(0, Relaxed);
                return Some(member);
            }
        }
        None
    }

    fn take_unused(&self, tid: u32) -> Option<&Member> {
        let at = |index| self.mapping.get::<Member>(offset(index));
        loop {
            let one_more = |end: usize| at(end).and(Some(end + 1));
            let member = at(self.end.fetch_update(SeqCst, SeqCst, one_more).ok()?)?;
            if member.take_from(0, tid) {
                return Some(member);
            }
        }
    }

    /// Frees them all, in a child whose one thread has forgotten its own. The kernel has zeroed them
    /// already, if it is new enough.
    pub fn wipe(&self) {
        self.mapping.advise(0, usize::MAX, Advice::LinuxDontNeed);
        self.end.store(0, SeqCst);
    }

    /// Unmaps those that were never used. No thread may take one afterwards.
    pub fn trimmed(self) -> Option<Members> {
        let start = self.mapping.addresses().start;
        let used = start..start + offset(self.end.load(SeqCst));
        let mapping = self.mapping.keep(vec![used]).pop()?;
        Some(Members { mapping, end: self.end })
    }
}
