//! The accounts of the futures that sleds and detours see, by their addresses.
//!
//! A future stays at its address from its first poll on, and its state says when that is. Nothing says when one is dropped
//! unfinished, so the table forgets the one that has waited longest when it needs room. A future that is being polled
//! belongs to its thread, whose open ones form a list.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use fdr_core::FunctionId;

use super::account::Account;
use super::open::OpenPolls;
use crate::append::shared::Shared;
use crate::log::hangs::FrameMark;
use crate::sys::mapping::Mapping;

const SETS: usize = 8 << 10;
const WAYS: usize = 8;
const ADDRESS_BITS: u32 = 47;
/// In a key: the future is being polled.
const OPEN: u64 = 1 << 63;
/// A poll further below another than this may be on another stack.
const SAME_STACK: u64 = 1 << 20;

/// Changes whenever polls may go unseen from now on. Turning a function on again is a system call, which orders it.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Only the thread that has made its key open uses it.
#[repr(C)]
pub struct Future {
    pub account: Account,
    /// The address of its state.
    pub state: AtomicU64,
    /// The [`FrameMark`] of its open poll.
    frame: AtomicU64,
    /// What was the thread's innermost future before.
    outer: AtomicU32,
    generation: AtomicU32,
}

impl Future {
    /// Whether every entry and exit of its function has been seen since its first poll.
    pub fn is_current(&self) -> bool {
        self.generation.load(Relaxed) == GENERATION.load(Relaxed)
    }
}

// SAFETY: every field is made of atomics.
unsafe impl Shared for Future {}

/// A session's table, if it has functions that need one.
#[derive(Default)]
pub struct Futures(OnceLock<Option<Mapping>>);

impl Futures {
    /// Maps the table. Not for the recording path.
    pub fn prepare(&self) {
        let len = SETS * WAYS * (size_of::<AtomicU64>() + size_of::<Future>());
        self.0.get_or_init(|| Mapping::wiped_on_fork(len).ok());
    }

    /// Says that the accounts of all futures may miss polls.
    pub fn forget_all() {
        GENERATION.fetch_add(1, Relaxed);
    }

    fn at(&self, index: usize) -> Option<(&AtomicU64, &Future)> {
        let mapping = self.0.get()?.as_ref()?;
        // The futures of one way lie together, so that the pages of the later ways are seldom touched.
        let place = index % WAYS * SETS + index / WAYS;
        let future = SETS * WAYS * size_of::<AtomicU64>() + place * size_of::<Future>();
        Some((mapping.get(index * size_of::<AtomicU64>())?, mapping.get(future)?))
    }

    /// Takes the place with this key, or else another. Gives its index, and whether it had the key.
    fn take(&self, key: u64) -> Option<(usize, bool)> {
        let set = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % SETS;
        let ways =
            (set * WAYS..(set + 1) * WAYS).filter_map(|index| Some((index, self.at(index)?)));
        let closed = ways.map(|(index, (own, future))| (index, own.load(Relaxed), future));
        let (index, found, _) = closed.filter(|&(_, own, _)| own & OPEN == 0).min_by_key(
            |&(_, own, future)| match own {
                _ if own == key => 0,
                0 => 1,
                _ => future.account.since().0.max(2),
            },
        )?;
        // Pairs with the store in `leave`.
        self.at(index)?.0.compare_exchange(found, key | OPEN, Acquire, Relaxed).ok()?;
        Some((index, found == key))
    }

    /// Makes the future whose state is at `state` the thread's innermost, for a poll in `frame`.
    pub fn enter(
        &self,
        polls: &OpenPolls,
        (function, state): (FunctionId, u64),
        frame: FrameMark,
        is_first: bool,
    ) -> Option<&Future> {
        let key = (u64::from(function.0) << ADDRESS_BITS ^ state) & !OPEN;
        let (index, is_found) = self.take(key)?;
        let (_, future) = self.at(index)?;
        if is_first || !is_found || !future.is_current() {
            future.account.reset(Account::UNLISTED);
            future.generation.store(GENERATION.load(Relaxed), Relaxed);
        }
        future.state.store(state, Relaxed);
        future.frame.store(frame.0, Relaxed);
        future.outer.store(polls.future.load(Relaxed), Relaxed);
        polls.future.store(index as u32 + 1, Relaxed);
        Some(future)
    }

    #[inline]
    fn innermost(&self, polls: &OpenPolls) -> Option<(&AtomicU64, &Future, FrameMark)> {
        let (key, future) = self.at(polls.future.load(Relaxed).checked_sub(1)? as usize)?;
        Some((key, future, FrameMark(future.frame.load(Relaxed))))
    }

    /// The thread's innermost future, if the poll of `function` at `stack` is its own.
    pub fn polled_at(
        &self,
        polls: &OpenPolls,
        function: FunctionId,
        stack: u64,
    ) -> Option<&Future> {
        let (key, future, frame) = self.innermost(polls)?;
        let own = u64::from(function.0) << ADDRESS_BITS ^ future.state.load(Relaxed);
        (frame.stack() == stack && key.load(Relaxed) == own | OPEN).then_some(future)
    }

    /// Ends the poll of the thread's innermost future, which stays in the table if it `is_pending`.
    pub fn leave(&self, polls: &OpenPolls, is_pending: bool) {
        let Some((key, future, _)) = self.innermost(polls) else { return };
        polls.future.store(future.outer.load(Relaxed), Relaxed);
        // Pairs with the exchange in `take`.
        key.store(if is_pending { key.load(Relaxed) & !OPEN } else { 0 }, Release);
    }

    /// Forgets the polls that a panic or a switch has left without an exit: those below `stack`, and those whose
    /// frames are gone.
    ///
    /// # Safety
    ///
    /// `stack` must point into the caller's stack.
    #[inline]
    pub unsafe fn forget_left(&self, polls: &OpenPolls, stack: u64) {
        while let Some((_, future, frame)) = self.innermost(polls) {
            let is_below = (1..SAME_STACK).contains(&stack.wrapping_sub(frame.stack()));
            // SAFETY: the caller's promise.
            if !is_below && !unsafe { frame.is_overwritten_near(stack) } {
                return;
            }
            self.abandon(polls, future);
        }
    }

    /// Forgets the thread's innermost future, whose poll will have no exit.
    pub fn abandon(&self, polls: &OpenPolls, future: &Future) {
        if future.account.has(Account::IS_ENTERED) {
            polls.remove(future.account.number());
        }
        self.leave(polls, false);
    }
}
