//! The one comparison that sends every rare event off the fast path.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use fdr_core::seats::WatchedCall;

use super::stamps::{ClockCells, Stamping};

/// Which site words the machine code may serve for a thread: those below the limit for their path.
///
/// Zeros close the gate, so a `fork` or finalization sends the thread's next event to Rust, at no cost
/// to any event before it.
#[repr(C)]
pub struct Gate {
    /// For each [`Stamping`] that reads a clock.
    pub entry_limits: [AtomicU32; Stamping::CLOCKS],
    pub exit_limits: [AtomicU32; Stamping::CLOCKS],
    pub count_limit: AtomicU32,
    /// The number of the thread's counters, which limits the general path.
    pub id_limit: AtomicU32,
    /// The log's count of switches from outside, for as long as the thread may use the log.
    pub switches: AtomicPtr<AtomicU32>,
    /// The log's coarse clock, if it has one, and that one's period. They are set before any limit and never unset,
    /// since an event may have passed the gate just before that closed.
    pub clock: AtomicPtr<ClockCells>,
    pub period: AtomicU64,
    pub timer: Timer,
}

/// Lets the machine code time the calls of one trigger by itself, while no other watched call is open. It keeps
/// such a call in the thread's seat, with the whole site word for its function. Only the thread uses this, so
/// nothing is ordered.
#[repr(C)]
pub struct Timer {
    /// The bits of a site word besides the id, or zero for none.
    pub trigger: AtomicU32,
    /// As a seat has it.
    pub patience: AtomicU32,
    /// The ticks from which on a call goes to Rust.
    pub limit: AtomicU64,
    /// It is never unset, since an event may have passed the gate just before that closed.
    pub call: AtomicPtr<WatchedCall>,
}

/// The gate of a thread that is no member of a session.
pub static CLOSED_GATE: Gate = Gate {
    entry_limits: [const { AtomicU32::new(0) }; Stamping::CLOCKS],
    exit_limits: [const { AtomicU32::new(0) }; Stamping::CLOCKS],
    count_limit: AtomicU32::new(0),
    id_limit: AtomicU32::new(0),
    switches: AtomicPtr::new(std::ptr::null_mut()),
    clock: AtomicPtr::new(std::ptr::null_mut()),
    period: AtomicU64::new(0),
    timer: Timer {
        trigger: AtomicU32::new(0),
        patience: AtomicU32::new(0),
        limit: AtomicU64::new(0),
        call: AtomicPtr::new(std::ptr::null_mut()),
    },
};

/// How many of the log's switches from outside this process has carried out. It orders nothing: a
/// stale value costs a visit to Rust at most.
pub static SWITCHES_SEEN: AtomicU32 = AtomicU32::new(0);

/// The fast paths that a thread may take.
#[derive(Clone, Copy, Default)]
pub struct FastPaths {
    pub entries: Option<Stamping>,
    pub exits: Option<Stamping>,
    pub counts: bool,
}

// Each store here goes with the flag in `Session::finalize`: whoever opens a gate after that has
// closed it sees the flag.
impl Gate {
    /// Lets the ids below `ids` take the general path, and those of `paths`.
    pub fn set_limits(&self, ids: u32, paths: FastPaths) {
        let limit = |is_open: bool| if is_open { ids } else { 0 };
        for (limits, open) in
            [(&self.entry_limits, paths.entries), (&self.exit_limits, paths.exits)]
        {
            for (index, own) in limits.iter().enumerate() {
                own.store(limit(open.is_some_and(|open| open as usize == index)), SeqCst);
            }
        }
        self.count_limit.store(limit(paths.counts), SeqCst);
        self.id_limit.store(ids, SeqCst);
    }

    /// Gives the machine code the log's coarse clock. Only the thread uses that, so nothing is ordered.
    pub fn set_clock(&self, clock: &ClockCells, period: u64) {
        self.clock.store(std::ptr::from_ref(clock).cast_mut(), Relaxed);
        self.period.store(period, Relaxed);
    }

    /// Lets the machine code look at the log's count of switches.
    pub fn open(&self, switches: &AtomicU32) {
        self.timer.trigger.store(0, SeqCst);
        self.switches.store(std::ptr::from_ref(switches).cast_mut(), SeqCst);
    }

    pub fn close(&self) {
        self.set_limits(0, FastPaths::default());
        self.switches.store(std::ptr::null_mut(), SeqCst);
        self.timer.trigger.store(0, SeqCst);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.switches.load(Relaxed).is_null()
    }
}
