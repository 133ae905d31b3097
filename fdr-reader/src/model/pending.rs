//! Async calls that had not ended.

use fdr_core::Nanos;

use super::call::Task;
use super::function::FunctionIndex;

/// An async call that had begun and not ended when its process was last seen.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PendingCall {
    /// Its number in its process.
    pub id: u64,
    /// As in [`Task::root`].
    pub root: u64,
    /// As in [`Task::parent`].
    pub parent: Option<u64>,
    /// The function.
    pub function: FunctionIndex,
    /// Its recording's place in [`Log::recordings`](crate::Log::recordings).
    pub recording: usize,
    /// Its process.
    pub pid: u32,
    /// When its first recorded poll began.
    pub start: Nanos,
    /// Whether it had polls before that.
    pub began_earlier: bool,
    /// When its last poll ended, unless one was under way.
    pub waiting_since: Option<Nanos>,
    /// When it was last known to be pending.
    pub seen: Nanos,
    /// The number of the thread that has polled it last.
    pub(crate) thread: u32,
    pub(crate) program: u32,
}

impl PendingCall {
    /// For how long it had been pending then.
    pub fn age(&self) -> Nanos {
        Nanos(self.seen.0.saturating_sub(self.start.0))
    }

    /// As [`Thread::process`](super::Thread::process).
    pub(crate) fn process(&self) -> (usize, u32, u32) {
        (self.recording, self.pid, self.program)
    }
}

/// A call in a Pending block, and when that was copied from a live log, if it was.
pub(crate) type Listed = (PendingCall, Option<Nanos>);

/// An async call, whether it has ended or not.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AsyncCall {
    /// Its number in its process.
    pub id: u64,
    /// As in [`Task::root`].
    pub root: u64,
    /// As in [`Task::parent`].
    pub parent: Option<u64>,
    /// The function.
    pub function: FunctionIndex,
    /// When it began.
    pub start: Nanos,
    /// When it ended, or was last known to be pending.
    pub end: Nanos,
    /// All that is known of it, if it has ended.
    pub ended: Option<Task>,
}

impl AsyncCall {
    /// The time from its start to its end.
    pub fn duration(&self) -> Nanos {
        Nanos(self.end.0.saturating_sub(self.start.0))
    }

    /// The call that awaits it.
    pub(crate) fn awaited_by(&self) -> Option<u64> {
        if self.root == self.id { None } else { self.parent }
    }

    /// The call that has spawned it.
    pub(crate) fn spawned_by(&self) -> Option<u64> {
        if self.root == self.id { self.parent } else { None }
    }
}

impl From<Task> for AsyncCall {
    fn from(task: Task) -> AsyncCall {
        let Task { id, root, parent, function, start, end, .. } = task;
        AsyncCall { id, root, parent, function, start, end, ended: Some(task) }
    }
}

impl From<PendingCall> for AsyncCall {
    fn from(call: PendingCall) -> AsyncCall {
        let PendingCall { id, root, parent, function, start, seen, .. } = call;
        AsyncCall { id, root, parent, function, start, end: seen, ended: None }
    }
}
