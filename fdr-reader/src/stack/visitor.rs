//! What a query implements to be told of a thread's calls.

use fdr_core::watched::Usage;

use crate::clock::NEVER;
use crate::model::{Call, Entry, Event, Frame, FunctionIndex, Slice, Split, Task};

/// Takes what a tracker finds. In each `stack`, the last frame is the one meant.
pub(crate) trait Visitor {
    /// Whether the next two methods may stand in for the others where a call is ordinary. They get no
    /// frames, which makes them several times as fast.
    const TAKES_FAST_PATH: bool = false;
    /// In place of `push`.
    fn fast_entry(&mut self, _function: FunctionIndex) {}
    /// The time of the exit that comes next.
    fn fast_time(&mut self, _now: u64) {}

    /// In place of `call` and `pop`.
    fn fast_exit(&mut self, _function: FunctionIndex, _total: u64, _own: u64) {}
    /// The time from which on they may not.
    fn fast_until(&self) -> u64 {
        NEVER
    }

    /// The time has come to `now` with this stack. Comes before `restore`, with none, and before `release`.
    fn passes(&mut self, _stack: &[Frame], _now: u64) {}
    /// The thread was off its core with this stack. Only [`Waits`](super::Waits) says so.
    fn wait(&mut self, _stack: &[Frame], _split: Split) {}
    /// The kernel's counts for the call of `function` that began at `start`, which has just ended.
    fn usage(&mut self, _function: FunctionIndex, _start: u64, _usage: &Usage) {}
    /// The visitor joins a thread at which these frames are open. Another saw them pushed.
    fn restore(&mut self, _stack: &[Frame]) {}
    /// The visitor leaves a thread at which these frames are open. Another will see them popped.
    fn release(&mut self, _stack: &[Frame]) {}
    /// A frame is entered, inferred or resumed.
    fn push(&mut self, _stack: &[Frame]) {}
    /// A frame has ended or is suspended.
    fn pop(&mut self, _stack: &[Frame], _slice: Slice) {}
    /// Comes once for each call, before its last pop unless it ended while suspended.
    fn call(&mut self, _call: &Call<'_>) {}
    /// The program logged a custom event.
    fn event(&mut self, _event: &Event<'_>) {}
    /// An async call has ended.
    fn task(&mut self, _task: &Task) {}
    /// A call that has taken time may have returned without a record. Comes outside windows too.
    fn exitless(&mut self, _entry: Entry) {}
}

/// One that is told nothing.
impl Visitor for () {}
