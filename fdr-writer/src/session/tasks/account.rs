//! What is known of one async call between its polls.
//!
//! A span may be entered on several threads at once. So the count of open polls decides who may write: the *opener*,
//! who has raised it from zero, and later whoever finds that no other poll is left. The call is busy from the one to
//! the other. That count orders all other fields.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use fdr_core::Ticks;
use fdr_core::record::TaskEnd;
use fdr_core::tasks::Links;

use crate::abi::TaskState;

/// One more poll, in `turns`. Its lower bits count the open ones.
const POLL: u64 = 1 << 24;

#[derive(Default)]
#[repr(C)]
pub struct Account {
    turns: AtomicU64,
    /// The epoch of the session that the fields below belong to, or zero.
    epoch: AtomicU32,
    flags: AtomicU32,
    number: AtomicU64,
    parent: AtomicU64,
    root: AtomicU64,
    start: AtomicU64,
    busy: AtomicU64,
    /// When it last became busy, or ceased to be.
    since: AtomicU64,
    /// The index of its place among the pending calls, or zero.
    pub place: AtomicU32,
}

const _: () = assert!(
    size_of::<Account>() == size_of::<TaskState>()
        && align_of::<Account>() == align_of::<TaskState>()
);

/// What a poll finds when it begins.
#[derive(Clone, Copy)]
pub struct Turn {
    pub is_first: bool,
    pub is_opener: bool,
}

impl Account {
    /// It has had polls that were not timed, so it gets no TaskEnd record.
    pub const UNTIMED: u32 = 1;
    /// Some came before its start.
    pub const BEGAN_EARLIER: u32 = 2;
    /// Its first poll was the prelude of its function.
    pub const HAS_PRELUDE: u32 = 4;
    /// The entry of its open poll was recorded. Not for a span.
    pub const IS_ENTERED: u32 = 8;
    /// It is not to be listed as pending, since nobody would learn that it was dropped.
    pub const UNLISTED: u32 = 16;

    #[inline(always)]
    pub fn of(state: &TaskState) -> &Account {
        // SAFETY: it has the same size and alignment, is made of atomics, and only this view is ever used.
        unsafe { &*std::ptr::from_ref(state).cast() }
    }

    /// Makes it that of a call that has had no poll. Nobody else may have it.
    pub fn reset(&self, flags: u32) {
        self.turns.store(0, Relaxed);
        self.epoch.store(0, Relaxed);
        self.flags.store(flags, Relaxed);
    }

    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    #[inline(always)]
    pub fn set(&self, flag: u32, is_set: bool) {
        let others = self.flags.load(Relaxed) & !flag;
        self.flags.store(if is_set { others | flag } else { others }, Relaxed);
    }

    /// Counts a poll that begins.
    #[inline(always)]
    pub fn open(&self, is_span: bool) -> Turn {
        let before = if is_span {
            // Pairs with the exchange in `close`.
            self.turns.fetch_add(POLL + 1, Acquire)
        } else {
            let before = self.turns.load(Relaxed);
            self.turns.store(before.wrapping_add(POLL + 1), Relaxed);
            before
        };
        Turn { is_first: before == 0, is_opener: before.is_multiple_of(POLL) }
    }

    /// Counts a poll that ends, and runs `settle` first if it is the last that is open.
    #[inline(always)]
    pub fn close(&self, is_span: bool, settle: impl FnOnce()) {
        // These pair with the changes of other threads here and in `open`.
        let mut turns = self.turns.load(Acquire);
        while turns % POLL > 1 {
            match self.turns.compare_exchange(turns, turns - 1, AcqRel, Acquire) {
                Ok(_) => return,
                Err(now) => turns = now,
            }
        }
        if turns.is_multiple_of(POLL) {
            return;
        }
        settle();
        if is_span {
            self.turns.fetch_sub(1, Release);
        } else {
            self.turns.store(turns - 1, Relaxed);
        }
    }

    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        // For a thread that is not the opener, this pairs with the store in `enroll`.
        self.epoch.load(Acquire)
    }

    /// Whether its fields belong to the session with this epoch.
    #[inline(always)]
    pub fn is_of(&self, epoch: u32) -> bool {
        self.epoch() == epoch
    }

    /// Gives it a number in a session. `is_first` says that this is at its first poll.
    #[inline(always)]
    pub fn enroll(&self, epoch: u32, number: u64, is_first: bool) {
        self.number.store(number, Relaxed);
        self.link(0, number);
        self.start.store(0, Relaxed);
        self.busy.store(0, Relaxed);
        self.place.store(0, Relaxed);
        self.set(Self::UNTIMED | Self::BEGAN_EARLIER, !is_first);
        // Pairs with the load in `epoch`.
        self.epoch.store(epoch, Release);
    }

    #[inline(always)]
    pub fn link(&self, parent: u64, root: u64) {
        self.parent.store(parent, Relaxed);
        self.root.store(root, Relaxed);
    }

    #[inline(always)]
    pub fn number(&self) -> u64 {
        self.number.load(Relaxed)
    }

    #[inline(always)]
    pub fn links(&self) -> Links {
        Links { parent: self.parent.load(Relaxed).into(), root: self.root.load(Relaxed).into() }
    }

    #[inline(always)]
    pub fn start(&self) -> Ticks {
        Ticks(self.start.load(Relaxed))
    }

    #[inline(always)]
    pub fn since(&self) -> Ticks {
        Ticks(self.since.load(Relaxed))
    }

    /// For the opener.
    #[inline(always)]
    pub fn become_busy(&self, now: Ticks) {
        if self.start() == Ticks(0) {
            self.start.store(now.0, Relaxed);
        }
        self.since.store(now.0, Relaxed);
    }

    /// Adds the time up to `now` to its busy time.
    #[inline(always)]
    pub fn add_busy(&self, now: Ticks) {
        self.busy.store(self.busy_at(now), Relaxed);
        self.since.store(now.max(self.since()).0, Relaxed);
    }

    /// Its busy time, if it has been busy from its last change until `now`.
    #[inline(always)]
    pub fn busy_at(&self, now: Ticks) -> u64 {
        self.busy.load(Relaxed).wrapping_add(now.since(self.since()).0)
    }

    /// The payload for a call that has been busy until `busy_until`, and ends at `end`.
    #[inline(always)]
    pub fn end(&self, busy_until: Ticks, end: Ticks, function: u32, outcome: u32) -> TaskEnd {
        let polls = self.turns.load(Relaxed) / POLL;
        TaskEnd {
            start: self.start().0.into(),
            end: end.0.into(),
            busy: self.busy_at(busy_until).into(),
            polls: polls.saturating_sub(self.has(Self::HAS_PRELUDE).into()).into(),
            function: function.into(),
            outcome: outcome.into(),
        }
    }
}
