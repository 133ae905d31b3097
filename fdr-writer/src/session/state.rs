//! What a session's threads share.
//!
//! The host makes a session and frees it. It is *finalized* when it stops taking events, and *retired*
//! when it has let go of its log. Between the two it can be written out any number of times.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use fdr_core::{Nanos, Ticks};

use super::binding::Target;
use super::budget::Budget;
use super::member::Members;
use super::signature::Signatures;
use super::sources::Sources;
use super::stamping;
use super::tasks::futures::Futures;
use super::triggers::Triggers;

use crate::arch;
use crate::config::Config;
use crate::log::Log;
use crate::log::coarse::CoarseClock;
use crate::sys::identity::{self, Owner};
use crate::sys::{self, wait};

/// What a critical section takes of the stack, besides the vector registers.
const SECTION_STACK: usize = 3 << 10;

/// An open call is a hang once it is over its limit by that limit, and by this.
const LEAST_GRACE: Nanos = Nanos(500_000_000);

/// Counts the process's forks, for a session to tell that a child may have its log. The host's
/// lock orders it.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Runs a change of the sources, if they are bound to the session and can be had without waiting.
pub type TrySwitching = fn(&Session, &mut dyn FnMut(&mut Sources));

/// Which paused function was sampled last, and when. Both are estimates, and order nothing.
#[derive(Default)]
pub struct PausedSample {
    pub function: AtomicU32,
    pub nanos: AtomicU64,
}

/// One process's part in one recording.
pub struct Session {
    pub log: Log,
    pub config: Config,
    /// Tells it from the earlier sessions of this process. Never zero.
    pub serial: u64,
    /// The id of the process that made it, of which this one may be a forked child.
    pub created_in: u32,
    pub members: Members,
    pub(super) program: u32,
    pub(super) image: u32,
    /// What every thread's flags start from.
    pub(super) thread_flags: u32,
    pub(super) min_ticks: u32,
    pub(super) triggers: Triggers,
    /// [`LEAST_GRACE`], in ticks.
    pub(super) least_grace: Ticks,
    /// Whether the kernel's counts are taken for each call that has a limit.
    pub(super) measures_calls: bool,
    pub(super) budget: Option<Budget>,
    pub(super) signatures: Signatures,
    pub(super) futures: Futures,
    pub(super) paused_sample: PausedSample,
    try_switching: TrySwitching,
    forks_before: u64,
    /// The address of a buffer whose slot is [covered](Self::cover_slot).
    covered_buffer: AtomicUsize,
    /// Where that slot is meanwhile, or zero.
    covered_slot: AtomicUsize,
    is_finalized: AtomicBool,
    is_retired: AtomicBool,
}

impl Session {
    /// Makes one on the heap, which only the host's list of retired sessions may free.
    pub fn new(
        log: Log,
        config: Config,
        serial: u64,
        try_switching: TrySwitching,
    ) -> io::Result<&'static Session> {
        let is_folded = log.control().supervised.load(Relaxed) != 0 && !config.no_fold;
        let period = log.coarse_clock().map_or(Ticks(0), CoarseClock::period);
        let budget = config
            .budget
            .map(|fraction| Budget::new(fraction, log.clock, period, is_folded))
            .transpose()?;
        let session = Session {
            members: Members::new()?,
            serial,
            created_in: sys::pid(),
            program: log.functions().program(&identity::executable()),
            image: identity::image(),
            thread_flags: stamping::prepare(&log),
            min_ticks: u32::try_from(log.header().min_duration.get()).unwrap_or(u32::MAX),
            triggers: Triggers::new(),
            least_grace: log.clock.rate.to_ticks(LEAST_GRACE),
            // It was set before this process had the log.
            measures_calls: log.control().measures_calls.load(Relaxed) != 0,
            budget,
            signatures: Signatures::default(),
            futures: Futures::default(),
            paused_sample: PausedSample::default(),
            try_switching,
            forks_before: FORKS.load(Relaxed),
            covered_buffer: AtomicUsize::new(0),
            covered_slot: AtomicUsize::new(0),
            is_finalized: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            log,
            config,
        };
        session.log.pending().disarm(session.process().pid());
        Ok(Box::leak(Box::new(session)))
    }

    /// Says that the process is about to fork.
    pub fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }

    /// What sources are bound to.
    pub fn target(&'static self) -> Target<'static> {
        Target {
            log: &self.log,
            config: &self.config,
            triggers: &self.triggers,
            signatures: &self.signatures,
            futures: &self.futures,
            budget: self.budget.as_ref(),
        }
    }

    /// Whether the caller has the stack for a critical section. A handler on a small stack of its own was
    /// sized for code without detours, such as the C library's `write`. Signal-safe.
    pub(super) fn has_stack_to_spare(&self) -> bool {
        self.config.patch.is_empty() || !sys::lacks_stack(arch::saved_vectors_len() + SECTION_STACK)
    }

    /// Whether it has the stack for work that can as well wait, and that no such handler was sized for. Signal-safe.
    pub(super) fn has_stack_for_switching(&self) -> bool {
        !sys::on_alternate_stack()
    }

    /// Whether a watched call that is in time needs nothing but the TSC and a plain record.
    pub(super) fn may_time_in_machine_code(&self) -> bool {
        self.log.clock.is_tsc
            && self.log.coarse_clock().is_none()
            && self.min_ticks == 0
            && !self.measures_calls
    }

    /// See [`TrySwitching`]. The caller is in a critical section.
    pub(super) fn try_switching(&self, change: &mut dyn FnMut(&mut Sources)) {
        (self.try_switching)(self, change);
    }

    /// This process. In a forked child, the first call makes it known to the log. Signal-safe.
    #[inline]
    pub fn process(&self) -> Owner {
        let known = &self.members.process().identity;
        // The value is all that there is to see.
        if known.load(Relaxed) == 0 {
            let me = Owner::this_process();
            if known.compare_exchange(0, me.0, Relaxed, Relaxed).is_ok() {
                if me.pid() != self.created_in {
                    self.log.control().is_shared.store(1, Relaxed);
                }
                self.log.seats().register_process(me);
            }
        }
        Owner(known.load(Relaxed))
    }

    /// Tells the async calls that this process has begun in this session from all others. Never zero. Signal-safe.
    #[inline]
    pub(super) fn epoch(&self) -> u32 {
        // A forked child goes on from its parent's count. The values are all that there is to see.
        static EPOCHS: AtomicU32 = AtomicU32::new(0);
        let epoch = &self.members.process().epoch;
        if epoch.load(Relaxed) == 0 {
            let next = EPOCHS.fetch_add(1, Relaxed).wrapping_add(1).max(1);
            let _ = epoch.compare_exchange(0, next, Relaxed, Relaxed);
        }
        epoch.load(Relaxed)
    }

    /// Whether no other process is known to have the log. A child that was forked without the C
    /// library's handlers is known from its first call on.
    pub fn is_alone(&self) -> bool {
        sys::pid() == self.created_in
            && FORKS.load(Relaxed) == self.forks_before
            && self.log.control().is_shared.load(Relaxed) == 0
    }

    /// Says that a change of buffers is under way, unless the session is finalized. Signal-safe.
    pub(super) fn begin_change(&self) -> Option<impl Drop> {
        struct Change<'a>(&'a AtomicU64);
        impl Drop for Change<'_> {
            fn drop(&mut self) {
                // Pairs with the load in `wait_for_changes`.
                self.0.fetch_sub(1, SeqCst);
            }
        }
        let change = Change(&self.members.process().changes);
        // With the store in `finalize`: either the closer sees this change, or this sees the flag.
        change.0.fetch_add(1, SeqCst);
        (!self.is_finalized()).then_some(change)
    }

    /// Waits for the threads that are changing buffers, for two seconds at most. One that is saving a
    /// buffer has the file open, and must not find the log gone halfway.
    pub fn wait_for_changes(&self) {
        for _ in 0..2000 {
            // Pairs with both changes of the count in `begin_change`.
            if self.members.process().changes.load(SeqCst) == 0 {
                return;
            }
            wait::sleep(Duration::from_millis(1));
        }
    }

    /// For the child of a signal handler that has interrupted an append, where no kernel restarts it.
    /// The append will go on, and must not reach the parent's buffer.
    ///
    /// # Safety
    ///
    /// The process must have one thread, with signals blocked.
    pub unsafe fn cover_slot(&self, buffer: usize) {
        self.uncover_slot();
        // SAFETY: the caller's promise.
        if let Some(aside) = unsafe { self.log.slots().cover(buffer) } {
            // The creation of any other thread orders these.
            self.covered_buffer.store(buffer, Relaxed);
            self.covered_slot.store(aside, Relaxed);
        }
    }

    /// Undoes that, before a thread of the child first uses the ring. Signal-safe.
    pub(super) fn uncover_slot(&self) {
        if self.covered_slot.load(Relaxed) != 0
            && let aside @ 1.. = self.covered_slot.swap(0, Relaxed)
        {
            // SAFETY: `cover_slot` stored these two, and the swap gives them out once.
            unsafe { self.log.slots().uncover(self.covered_buffer.load(Relaxed), aside) };
        }
    }

    #[inline]
    pub fn is_finalized(&self) -> bool {
        // Pairs with the store in `finalize`.
        self.is_finalized.load(SeqCst)
    }

    /// Stops taking events. The caller holds the host's lock.
    pub fn finalize(&self) {
        // Pairs with the load in `is_finalized`.
        self.is_finalized.store(true, SeqCst);
        for member in self.members.used() {
            member.gate.close();
        }
        // Other processes of the tree record on. Whoever joins later takes the log's lock first,
        // which orders this.
        if self.is_alone() {
            self.log.control().closed.store(1, Relaxed);
        }
    }

    /// Runs `copy` on the log, and fails if the session was retired meanwhile, when it reads as zeros.
    pub fn copying<T>(&self, copy: impl FnOnce(&Log) -> io::Result<T>) -> io::Result<T> {
        let copied = copy(&self.log);
        // Pairs with the store in `retire`, which comes before the mapping is replaced.
        if self.is_retired.load(SeqCst) {
            return Err(io::Error::other("the recording ended during the copy"));
        }
        copied
    }

    /// Lets go of the log.
    pub fn retire(&self) {
        // Pairs with the load in `copying`.
        self.is_retired.store(true, SeqCst);
        self.uncover_slot();
        self.log.retire();
    }
}
