//! An async call.
//!
//! The future keeps words for the host, which records each poll and adds up the call's times in them. They are left
//! uninitialized until the function is on, so one that is off costs a load and a branch when it is made, and the same
//! at each poll.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use fdr_core::record::TaskEnd;
use zerocopy::IntoBytes;

use super::arguments::{Kept, Room};
use super::frame::{UNWOUND, wants_values, word};
use super::linked;
use crate::abi::{Bytes, Call, MacroFunction, Origin, PENDING, TaskState, UNTIMED};
use crate::arch::stack_pointer;
use crate::client::{self_timed, task_runtime};
use crate::sys::cold_path;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Stage {
    Unpolled,
    /// It has had polls, of which the host knows nothing.
    Missed,
    /// The host has been told of a poll, and must be told of all that follows.
    Known,
    Ended,
}

/// What does not depend on the function's types. Dropping it ends the call.
struct Progress {
    function: &'static MacroFunction,
    origin: Origin,
    stage: Stage,
    /// Initialized once the stage is `Known`.
    state: MaybeUninit<TaskState>,
}

impl Progress {
    #[inline(always)]
    fn call<'a>(&self, what: u32, stack: u64, extra: Bytes<'a>) -> Call<'a> {
        Call { word: word(self.function), what, stack, extra }
    }

    #[inline(always)]
    fn state(&self) -> Option<&TaskState> {
        if self.stage == Stage::Known {
            // SAFETY: `begin_poll` has initialized it before it set that stage.

            Some(unsafe { self.state.assume_init_ref() })
        } else {
            None
        }
    }

    #[inline(always)]
    fn begin_poll(&mut self, mut what: u32, stack: u64, arguments: Bytes<'_>) {
        if let Stage::Unpolled | Stage::Missed = self.stage {
            if self.stage == Stage::Missed {
                what |= Call::COUNTED;
            }
            self.state = MaybeUninit::zeroed();
            self.stage = Stage::Known;
        }
        let (Some(state), call) = (self.state(), self.call(what, stack, arguments)) else { return };
        match task_runtime() {
            Some(host) => (host.begin_poll)(state, &call, self.origin),
            None => self_timed::begin_poll(state, &call),
        }
    }

    /// It is `extern "C"` because that cannot unwind, and so needs no landing pad.
    #[inline(never)]
    extern "C" fn end_poll(&mut self, stack: u64, outcome: u32, result: Bytes<'_>) {
        let extra =
            if outcome == TaskEnd::PANICKED { Bytes::new(UNWOUND.as_bytes()) } else { result };
        let (Some(state), call) = (self.state(), self.call(0, stack, extra)) else { return };
        match task_runtime() {
            Some(host) => (host.end_poll)(state, &call, outcome),
            None => self_timed::end_poll(state, &call, outcome),
        }
        if outcome != PENDING {
            self.stage = Stage::Ended;
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn end_unfinished(&mut self) {
        let call = self.call(0, stack_pointer(), NOTHING);
        match (self.state(), task_runtime()) {
            (Some(state), Some(host)) => (host.end_call)(state, &call, TaskEnd::DROPPED),
            (Some(state), None) => self_timed::end_call(state, &call, TaskEnd::DROPPED),
            (None, _) => {}
        }
    }
}

const NOTHING: Bytes<'static> = Bytes::new(&[]);

impl Drop for Progress {
    #[inline(always)]
    fn drop(&mut self) {
        if let Stage::Known = self.stage {
            self.end_unfinished();
        }
    }
}

/// One call of an async function, before it has its future.
pub struct Task<A> {
    progress: Progress,
    arguments: Option<A>,
}

impl<A: Kept> Task<A> {
    /// A call that begins with its first poll.
    #[inline(always)]
    pub fn new(function: &'static MacroFunction, arguments: Option<A>) -> Self {
        let mut origin = Origin(0);
        if word(function) != 0 {
            cold_path();
            origin = linked::origin();
        }
        let state = MaybeUninit::uninit();
        Task { progress: Progress { function, origin, stage: Stage::Unpolled, state }, arguments }
    }

    /// Tells the host of a poll, if it is to know. Says whether it must be told of the poll's end.
    #[inline(always)]
    fn enter(&mut self, what: u32) -> bool {
        if word(self.progress.function) == 0 && (self.progress.stage as u8) < Stage::Known as u8 {
            self.progress.stage = Stage::Missed;
            return false;
        }
        cold_path();
        self.record_entry(what, stack_pointer());
        true
    }

    #[inline(never)]
    extern "C" fn record_entry(&mut self, what: u32, stack: u64) {
        if A::COUNT == 0 {
            self.progress.begin_poll(what, stack, NOTHING);
        } else {
            self.progress.begin_poll(what, stack, Room::new().arguments(&self.arguments));
        }
    }

    /// Begins the call now, for a function that works before it makes its future. That work is
    /// recorded like a poll, and is busy time, but adds nothing to the number of polls.
    #[inline(always)]
    pub fn start(mut self) -> Started<A> {
        let is_entered = self.enter(Call::PRELUDE);
        let began_in_panic = is_entered && std::thread::panicking();
        Started { task: self, stack: stack_pointer(), began_in_panic }
    }

    /// Records the polls of `future`.
    #[inline(always)]
    pub fn wrap<F>(self, future: F) -> Recorded<F, A, ()> {
        Recorded { future, task: self, result: () }
    }

    /// The same, with what `keep` takes of its result.
    #[inline(always)]
    pub fn wrap_with<F: Future, K: Kept, C: Fn(&F::Output) -> K>(
        self,
        future: F,
        keep: C,
    ) -> Recorded<F, A, Keeping<C>> {
        Recorded { future, task: self, result: Keeping(keep) }
    }
}

/// A call whose function has yet to return its future.
pub struct Started<A> {
    task: Task<A>,
    stack: u64,
    began_in_panic: bool,
}

impl<A: Kept> Started<A> {
    /// Ends the work before the future.
    #[inline(always)]
    fn into_task(mut self) -> Task<A> {
        if let Stage::Known = self.task.progress.stage {
            cold_path();
            self.task.progress.end_poll(self.stack, PENDING, NOTHING);
        }
        let started = std::mem::ManuallyDrop::new(self);
        // SAFETY: the task is read once, from a value that is never dropped or used again.
        unsafe { std::ptr::read(&started.task) }
    }

    /// See [`Task::wrap`].
    #[inline(always)]
    pub fn wrap<F>(self, future: F) -> Recorded<F, A, ()> {
        self.into_task().wrap(future)
    }

    /// See [`Task::wrap_with`].
    #[inline(always)]
    pub fn wrap_with<F: Future, K: Kept, C: Fn(&F::Output) -> K>(
        self,
        future: F,
        keep: C,
    ) -> Recorded<F, A, Keeping<C>> {
        self.into_task().wrap_with(future, keep)
    }
}

impl<A> Drop for Started<A> {
    /// Ends a call that panicked, or that returned early with a future whose polls we cannot time.
    #[inline]
    fn drop(&mut self) {
        let progress = &mut self.task.progress;
        if let Stage::Known = progress.stage {
            let has_panicked = std::thread::panicking() && !self.began_in_panic;
            progress.end_poll(
                self.stack,
                if has_panicked { TaskEnd::PANICKED } else { UNTIMED },
                NOTHING,
            );
        }
    }
}

/// How the result of an async call is recorded, if at all.
pub trait ResultOf<T> {
    /// What is kept of it.
    type Kept: Kept;

    /// Takes that.
    fn keep(&self, result: &T) -> Self::Kept;
}

impl<T> ResultOf<T> for () {
    type Kept = ();

    #[inline(always)]
    fn keep(&self, _: &T) {}
}

/// By a closure.
pub struct Keeping<C>(C);

impl<T, K: Kept, C: Fn(&T) -> K> ResultOf<T> for Keeping<C> {
    type Kept = K;

    #[inline(always)]
    fn keep(&self, result: &T) -> K {
        self.0(result)
    }
}

/// A future whose polls are recorded. It has the auto traits of `F`.
pub struct Recorded<F, A, R> {
    /// Pinned whenever this is. It drops first, so that its destructors are part of the wall time.
    future: F,
    task: Task<A>,
    result: R,
}

/// A poll that the host knows of. Only a panic drops it.
struct Polling<'a>(&'a mut Progress);

impl Drop for Polling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.end_poll(stack_pointer(), TaskEnd::PANICKED, NOTHING);
    }
}

#[inline(never)]
fn end_with_result<T>(polling: Polling<'_>, stack: u64, keeper: &impl ResultOf<T>, result: &T) {
    let kept = wants_values(polling.0.function).then(|| keeper.keep(result));
    let mut room = Room::new();
    let result = kept.as_ref().map_or(NOTHING, |kept| room.result(kept));
    polling.0.end_poll(stack, TaskEnd::READY, result);
    std::mem::forget(polling);
}

impl<F: Future, A: Kept, R: ResultOf<F::Output>> Future for Recorded<F, A, R> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: nothing moves `future` out: the type has no `Drop` of its own, and is `Unpin` only
        // if `F` is.
        let (future, task, keeper) = unsafe {
            let Recorded { future, task, result } = self.get_unchecked_mut();
            (Pin::new_unchecked(future), task, &*result)
        };
        let is_entered = task.enter(0);
        let polling = Polling(&mut task.progress);
        let poll = future.poll(context);
        if is_entered {
            cold_path();
            match &poll {
                Poll::Ready(result) if R::Kept::COUNT > 0 => {
                    end_with_result(polling, stack_pointer(), keeper, result);
                    return poll;
                }
                Poll::Ready(_) => polling.0.end_poll(stack_pointer(), TaskEnd::READY, NOTHING),
                Poll::Pending => polling.0.end_poll(stack_pointer(), PENDING, NOTHING),
            }
        }
        std::mem::forget(polling);
        poll
    }
}
