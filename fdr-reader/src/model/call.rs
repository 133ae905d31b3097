//! What a thread did: calls, custom events and async tasks.
//!
//! Times are nanoseconds since [`Log::start_time`](crate::Log::start_time).

use fdr_core::Nanos;

use super::frame::Frame;
use super::function::FunctionIndex;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It returned.
    Returned,
    /// It jumped to another function, which is then its sibling. If that is not recorded, see
    /// [`Frame::includes_tail_call`].
    TailCall,
    /// A panic left it, and its exit was recorded.
    Panicked,
    /// A throw, a `longjmp` or the thread's end left it. It ends at the last event inside it.
    Unwound,
    /// It had not ended when the thread's records or the window did.
    Open,
    /// Its function was off, or may have been, before its exit. It ends at the last event before the
    /// switch, or at its entry if no switch is known to follow that. Its self time goes to its caller.
    SwitchedOff,
}

impl Ending {
    /// Whether the exit was recorded, so that the call's end is exact.
    #[inline]
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Returned | Self::TailCall | Self::Panicked)
    }

    /// The name that JSON and CSV use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Returned => "returned",
            Self::TailCall => "tail_call",
            Self::Panicked => "panicked",
            Self::Unwound => "unwound",
            Self::Open => "open",
            Self::SwitchedOff => "switched_off",
        }
    }
}

/// One unbroken stay of a frame on the stack. Most calls have one; a coroutine's have several.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Slice {
    /// When the frame was pushed.
    pub start: Nanos,
    /// When it was popped.
    pub end: Nanos,
    /// Its time, callees included.
    pub total: Nanos,
    /// Its time outside its callees.
    pub self_time: Nanos,
}

impl Slice {
    #[inline]
    pub(crate) fn of(frame: &Frame, end: u64, children: u64) -> Self {
        let total = end.saturating_sub(frame.since);
        Slice {
            start: Nanos(frame.since),
            end: Nanos(end),
            total: Nanos(total),
            self_time: Nanos(total.saturating_sub(children)),
        }
    }
}

/// A call that is over, or one poll of an async call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// Its function, start, arguments and task.
    pub frame: &'a Frame,
    /// The frames under it, outermost first. The last is its parent, and their number its depth.
    /// A call that was suspended and never resumed has only those on its own stack.
    pub callers: &'a [Frame],
    /// When it ended, or was last known to be open.
    pub end: Nanos,
    /// Its time on the stack: less than [`Call::duration`] if it was suspended.
    pub total: Nanos,
    /// The part of `total` outside its callees.
    pub self_time: Nanos,
    /// How it ended.
    pub ending: Ending,
    /// It ended off the stack, and `callers` goes back only to the start of its own segment.
    pub(crate) is_suspended: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn of(frame: &'a Frame, callers: &'a [Frame], last: Slice, ending: Ending) -> Self {
        let mut total = last.total;
        let mut self_time = last.self_time;
        if let Some(earlier) = frame.earlier() {
            total.0 += earlier.total;
            self_time.0 += earlier.own;
        }
        Call { frame, callers, end: last.end, total, self_time, ending, is_suspended: false }
    }

    /// The time from its start to its end: a lower bound unless [`Call::is_exact`].
    #[inline]
    pub fn duration(&self) -> Nanos {
        Nanos(self.end.0.saturating_sub(self.frame.start().0))
    }

    /// Whether both its entry and its exit were recorded.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.ending.is_exact() && !self.frame.is_inferred()
    }
}

/// A custom event.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// When.
    pub time: Nanos,
    /// Its type, if it is a typed event.
    pub kind: Option<u64>,
    /// What the program logged.
    pub bytes: &'a [u8],
    /// The open frames, outermost first.
    pub callers: &'a [Frame],
}

/// One whole call of an async function. The thread that ended it reports it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Task {
    /// Its number in its process.
    pub id: u64,
    /// The function.
    pub function: FunctionIndex,
    /// When its first poll began.
    pub start: Nanos,
    /// When it ended.
    pub end: Nanos,
    /// The time inside its polls.
    pub busy: Nanos,
    /// The number of polls.
    pub polls: u64,
    /// How it ended.
    pub outcome: Outcome,
    /// The number of the outermost async call that awaits it, or else its own.
    pub root: u64,
    /// That of the call that awaits it or, if it is a root, of the one that has spawned it.
    pub parent: Option<u64>,
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It gave its value.
    Ready,
    /// It was dropped unfinished.
    Dropped,
    /// A poll panicked.
    Panicked,
}
