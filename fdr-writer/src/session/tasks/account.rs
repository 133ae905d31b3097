//! What is known of one async call between its polls.
//!
//! A span may be entered on several threads at once. So the counts of its polls decide who may write: the *opener*, who
//! finds no other poll open, and later whoever finds that no other is left, and *settles* the account. The call is busy
//! from the one to the other. Those counts order all other fields.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use fdr_core::Ticks;
use fdr_core::record::{MetaKind, TaskEnd, Word};
use fdr_core::tasks::{Links, PendingCall};

use super::open::{OpenPoll, Poller};
use crate::abi::TaskState;

#[derive(Default)]
#[repr(C)]
pub struct Account {
    /// The polls that have begun.
    polls: AtomicU64,
    /// Those that have ended by settling the account, and the others. Both wrap.
    settled: AtomicU32,
    left: AtomicU32,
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
    /// The address of its place among the pending calls, or zero.
    pub place: AtomicUsize,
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
        self.polls.store(0, Relaxed);
        self.settled.store(0, Relaxed);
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
        // Pairs with the stores in `settle` and `close`. If a poll ends just after this, the account stays busy.
        let ended = self.settled.load(Acquire).wrapping_add(self.left.load(Acquire));
        let before = if is_span {
            self.polls.fetch_add(1, Relaxed)
        } else {
            let before = self.polls.load(Relaxed);
            self.polls.store(before.wrapping_add(1), Relaxed);
            before
        };
        Turn { is_first: before == 0, is_opener: before as u32 == ended }
    }

    /// How many polls are open, if this many have ended without settling.
    #[inline(always)]
    fn open_polls(&self, left: u32) -> u32 {
        // Pairs with the store in `settle`.
        let ended = self.settled.load(Acquire).wrapping_add(left);
        (self.polls.load(Relaxed) as u32).wrapping_sub(ended)
    }

    /// Whether the caller's poll is the only one that is open.
    #[inline(always)]
    pub fn is_alone(&self) -> bool {
        // Pairs with the exchange in `close`.
        self.open_polls(self.left.load(Acquire)) == 1
    }

    /// Ends the poll of a caller that has found itself alone.
    #[inline(always)]
    pub fn settle(&self) {
        // Pairs with the loads in `open` and `open_polls`.
        self.settled.store(self.settled.load(Relaxed).wrapping_add(1), Release);
    }

    /// Counts a poll that ends, and runs `last` first if no other is open.
    pub fn close(&self, last: impl FnOnce()) {
        // These pair with each other, on other threads.
        let mut left = self.left.load(Acquire);
        loop {
            match self.open_polls(left) {
                0 => return,
                1 => break,
                _ => {
                    match self.left.compare_exchange(left, left.wrapping_add(1), AcqRel, Acquire) {
                        Ok(_) => return,
                        Err(now) => left = now,
                    }
                }
            }
        }
        last();
        self.settle();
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
        self.set_links(0, number);
        self.start.store(0, Relaxed);
        self.busy.store(0, Relaxed);
        self.place.store(0, Relaxed);
        self.set(Self::UNTIMED | Self::BEGAN_EARLIER, !is_first);
        // Pairs with the load in `epoch`.
        self.epoch.store(epoch, Release);
    }

    #[inline(always)]
    fn set_links(&self, parent: u64, root: u64) {
        self.parent.store(parent, Relaxed);
        self.root.store(root, Relaxed);
    }

    /// Links the call to the poll that is open around it, or else to the call that has made it.
    #[inline(always)]
    pub fn link(&self, around: Option<OpenPoll>, spawner: u64) {
        match around {
            Some(OpenPoll { number, root: root @ 1.., .. }) => self.set_links(number, root),
            Some(OpenPoll { number, .. }) => self.set_links(number, self.number()),
            // One that was awaited before has been handed on by that call.
            None => {
                let earlier = self.parent.load(Relaxed);
                self.set_links(if earlier != 0 { earlier } else { spawner }, self.number());
            }
        }
    }

    /// Its poll, with the site word of a span or else zero.
    #[inline(always)]
    pub fn poll(&self, span: u32) -> OpenPoll {
        OpenPoll { number: self.number(), root: self.root.load(Relaxed), span }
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
        self.set(Self::IS_ENTERED, true);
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

    /// The words of its TaskEnd record.
    #[inline(always)]
    pub fn end_words(&self) -> usize {
        let links = if self.parent.load(Relaxed) == 0 { 0 } else { size_of::<Links>() };
        1 + (size_of::<TaskEnd>() + links) / 8
    }

    /// A word that is left free, and that record, for a call that has been busy until `busy_until` and ends at `end`.
    #[inline(always)]
    pub fn end_record(
        &self,
        busy_until: Ticks,
        end: Ticks,
        function: u32,
        outcome: u32,
    ) -> [u64; 9] {
        let head = Word::meta(MetaKind::TASK_END, 8 * (self.end_words() - 1), self.number());
        let [start, end, busy, polls, outcome]: [u64; 5] = zerocopy::transmute!(TaskEnd {
            start: self.start().0.into(),
            end: end.0.into(),
            busy: self.busy_at(busy_until).into(),
            polls: self
                .polls
                .load(Relaxed)
                .saturating_sub(self.has(Self::HAS_PRELUDE).into())
                .into(),
            function: function.into(),
            outcome: outcome.into(),
        });
        let Links { parent, root } = self.links();
        [0, head.bits(), start, end, busy, polls, outcome, parent.get(), root.get()]
    }

    /// What the list of pending calls is to say of it.
    #[inline(always)]
    pub fn pending(&self, poller: &Poller, function: u32, patience: u32) -> PendingCall {
        let began_earlier =
            if self.has(Self::BEGAN_EARLIER) { PendingCall::BEGAN_EARLIER } else { 0 };
        PendingCall {
            number: self.number().into(),
            links: self.links(),
            start: (self.start().0 & !PendingCall::BEGAN_EARLIER | began_earlier).into(),
            since: self.since().0.into(),
            function: function.into(),
            pid: poller.pid.load(Relaxed).into(),
            thread: poller.thread.load(Relaxed).into(),
            patience: patience.into(),
            program: poller.program.load(Relaxed).into(),
            check: 0.into(),
        }
    }
}
