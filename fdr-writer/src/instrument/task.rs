//! An async call.
//!
//! Each poll is an entry and an exit on the thread that polls. The task adds up its own times and
//! writes one TaskEnd record. It writes none unless one recording timed every poll, since its
//! numbers would be too low; such a task's polls are still recorded.

use std::pin::Pin;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use fdr_core::record::{CallKind, MetaKind, TaskEnd, Word};
use zerocopy::IntoBytes;

use super::arguments::Arguments;
use super::frame::{UNWOUND, record, word};
use crate::abi::{Bytes, Call, MacroFunction};
use crate::arch::stack_pointer;
use crate::client::runtime;

/// Differs from one recording to the next. It changes before the host stores any function's word, and is
/// read after a word is loaded, which orders it.
static RECORDING: AtomicU32 = AtomicU32::new(0);

/// Says that a new recording begins, in which the numbers and times of earlier tasks mean nothing.
pub(super) fn forget_earlier_tasks() {
    RECORDING.fetch_add(1, Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unpolled,
    /// Every poll so far was timed.
    Timed,
    Untimed,
    Ended,
}

/// What a task knows of itself. Dropping it ends the task.
struct Account {
    function: &'static MacroFunction,
    /// Its number in `recording`, or zero.
    number: u64,
    start: u64,
    busy: u64,
    polls: u64,
    recording: u32,
    state: State,
}

impl Account {
    /// Records the entry of a poll. Gives its ticks, or zero.
    #[inline(always)]
    fn enter<const N: usize>(&mut self, arguments: &Arguments<N>, stack: u64) -> u64 {
        match (word(self.function), self.state) {
            (_, State::Ended) => 0,
            (0, _) => {
                self.state = State::Untimed;
                0
            }
            (word, _) => self.record_entry(word, arguments, stack),
        }
    }

    #[inline(never)]
    fn record_entry<const N: usize>(
        &mut self,
        word: u32,
        arguments: &Arguments<N>,
        stack: u64,
    ) -> u64 {
        let is_first = self.state == State::Unpolled;
        let recording = RECORDING.load(Relaxed);
        if self.number == 0 || self.recording != recording {
            self.number = runtime().map_or(0, |runtime| (runtime.new_task)());
            self.recording = recording;
            self.state = State::Untimed;
        }
        let poll = Word::meta(MetaKind::POLL, 0, self.number * 2 + u64::from(is_first));
        let what = CallKind::Entry as u32 | Call::POLL | if is_first { 0 } else { Call::COUNTED };
        let ticks = record(word, what, stack, arguments.after(Some(poll)).bytes());
        if ticks == 0 {
            self.state = State::Untimed;
        } else if is_first {
            self.start = ticks;
            self.state = State::Timed;
        }
        ticks
    }

    /// Records the exit of a poll that began at `entered`, and with an outcome the task's end.
    #[inline(always)]
    fn leave(&mut self, entered: u64, stack: u64, outcome: Option<u32>) {
        if entered != 0 {
            self.record_exit(entered, stack, outcome);
        }
        if outcome.is_some() {
            self.state = State::Ended;
        }
    }

    #[inline(never)]
    fn record_exit(&mut self, entered: u64, stack: u64, outcome: Option<u32>) {
        let extra = if outcome == Some(TaskEnd::PANICKED) { UNWOUND.as_bytes() } else { &[] };
        let what = CallKind::Exit as u32 | Call::POLL;
        let ticks = record(word(self.function), what, stack, Bytes::new(extra));
        self.busy += ticks.saturating_sub(entered);
        if ticks == 0 {
            self.state = State::Untimed;
        } else if let Some(outcome) = outcome {
            self.record_end(ticks, outcome);
        }
    }

    fn record_end(&self, ticks: u64, outcome: u32) {
        let word = word(self.function);
        let is_whole = self.state == State::Timed && self.recording == RECORDING.load(Relaxed);
        if is_whole
            && ticks != 0
            && let Some(runtime) = runtime()
        {
            let end = TaskEnd {
                start: self.start.into(),
                end: ticks.into(),
                busy: self.busy.into(),
                polls: self.polls.into(),
                outcome: outcome.into(),
                ..TaskEnd::default()
            };
            (runtime.end_task)(word, self.number, &end);
        }
    }
}

impl Drop for Account {
    #[inline]
    fn drop(&mut self) {
        if let State::Timed = self.state {
            self.record_end(runtime().map_or(0, |runtime| (runtime.now)()), TaskEnd::DROPPED);
        }
    }
}

/// One call of an async function, before it has its future.
pub struct Task<const N: usize> {
    account: Account,
    arguments: Arguments<N>,
}

impl<const N: usize> Task<N> {
    /// A call that begins with its first poll.
    #[inline(always)]
    pub fn new(function: &'static MacroFunction, arguments: Arguments<N>) -> Self {
        let state = State::Unpolled;
        let account =
            Account { function, number: 0, start: 0, busy: 0, polls: 0, recording: 0, state };
        Task { account, arguments }
    }

    /// Begins the call now, for a function that works before it makes its future. That work is
    /// recorded like a poll, and is busy time, but adds nothing to the number of polls.
    #[inline(always)]
    pub fn start(mut self) -> Started<N> {
        let stack = stack_pointer();
        let entered = self.account.enter(&self.arguments, stack);
        let began_in_panic = entered != 0 && std::thread::panicking();
        Started { task: self, entered, stack, began_in_panic }
    }

    /// Records the polls of `future`.
    #[inline(always)]
    pub fn wrap<F>(self, future: F) -> Recorded<F, N> {
        Recorded { future, task: self }
    }
}

/// A call whose function has yet to return its future.
pub struct Started<const N: usize> {
    task: Task<N>,
    entered: u64,
    stack: u64,
    began_in_panic: bool,
}

impl<const N: usize> Started<N> {
    /// Records the polls of `future`.
    #[inline(always)]
    pub fn wrap<F>(mut self, future: F) -> Recorded<F, N> {
        self.task.account.leave(std::mem::take(&mut self.entered), self.stack, None);
        let blank = Task::new(self.task.account.function, self.task.arguments);
        std::mem::replace(&mut self.task, blank).wrap(future)
    }
}

impl<const N: usize> Drop for Started<N> {
    /// Ends a call that panicked, or that returned early with a future whose polls we cannot time.
    #[inline]
    fn drop(&mut self) {
        if self.entered != 0 {
            let panicked = std::thread::panicking() && !self.began_in_panic;
            self.task.account.leave(
                self.entered,
                self.stack,
                panicked.then_some(TaskEnd::PANICKED),
            );
            self.task.account.state = State::Ended;
        }
    }
}

/// A future whose polls are recorded. It has the auto traits of `F`.
pub struct Recorded<F, const N: usize> {
    /// Pinned whenever this is. It drops first, so that its destructors are part of the wall time.
    future: F,
    task: Task<N>,
}

/// An open poll, which only a panic leaves with its first outcome.
struct Polling<'a> {
    account: &'a mut Account,
    entered: u64,
    stack: u64,
    outcome: Option<u32>,
}

impl Drop for Polling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.account.leave(self.entered, self.stack, self.outcome);
    }
}

impl<F: Future, const N: usize> Future for Recorded<F, N> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: nothing moves `future` out: the type has no `Drop` of its own, and is `Unpin` only
        // if `F` is.
        let (future, Task { account, arguments }) = unsafe {
            let Recorded { future, task } = self.get_unchecked_mut();
            (Pin::new_unchecked(future), task)
        };
        let stack = stack_pointer();
        let entered = account.enter(arguments, stack);
        account.polls += 1;
        let mut polling = Polling { account, entered, stack, outcome: Some(TaskEnd::PANICKED) };
        let poll = future.poll(context);
        polling.outcome = match poll {
            Poll::Ready(_) => Some(TaskEnd::READY),
            Poll::Pending => None,
        };
        poll
    }
}
