//! Streams everything in a log to one closure, in order and in bounded memory.

use fdr_core::Nanos;

use super::filter::FunctionFilter;
use crate::error::Result;
use crate::model::{Call, Event, Frame, Slice, Task, Thread};
use crate::open::Contents;
use crate::stack::Visitor;

/// One thing that a thread did.
///
/// For a row per call, take [`Step::Call`]. For a timeline, take [`Step::Push`] and [`Step::Pop`]: on
/// one thread they are strictly nested and in order of time, even where coroutines' calls overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Step<'a> {
    /// A frame goes on the stack: it is entered, inferred or resumed.
    #[non_exhaustive]
    Push {
        /// The frame.
        frame: &'a Frame,
        /// The frames under it, outermost first.
        callers: &'a [Frame],
        /// When.
        time: Nanos,
    },
    /// The top frame leaves the stack: it has ended or is suspended.
    #[non_exhaustive]
    Pop {
        /// The frame.
        frame: &'a Frame,
        /// The frames under it, outermost first.
        callers: &'a [Frame],
        /// Its times since the push.
        slice: Slice,
    },
    /// A call or a poll is over. This comes once for each: just before its last pop, or later if it
    /// was never resumed.
    Call(Call<'a>),
    /// A custom event.
    Event(Event<'a>),
    /// An async call has ended.
    Task(Task),
}

/// Calls `visit` until that fails.
struct Walker<'a, F> {
    thread: &'a Thread,
    visit: F,
    result: Result<()>,
}

impl<F: FnMut(&Thread, Step<'_>) -> Result<()>> Walker<'_, F> {
    #[inline]
    fn give(&mut self, step: Step<'_>) {
        if self.result.is_ok() {
            self.result = (self.visit)(self.thread, step);
        }
    }
}

impl<F: FnMut(&Thread, Step<'_>) -> Result<()>> Visitor for Walker<'_, F> {
    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack {
            self.give(Step::Push { frame, callers, time: Nanos(frame.since) });
        }
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        if let [callers @ .., frame] = stack {
            self.give(Step::Pop { frame, callers, slice });
        }
    }

    fn call(&mut self, call: &Call<'_>) {
        self.give(Step::Call(*call));
    }

    fn event(&mut self, event: &Event<'_>) {
        self.give(Step::Event(*event));
    }

    fn task(&mut self, task: &Task) {
        self.give(Step::Task(*task));
    }
}

pub(crate) fn walk(
    contents: &Contents,
    visit: impl FnMut(&Thread, Step<'_>) -> Result<()>,
) -> Result<()> {
    contents.need_times()?;
    let Some(thread) = contents.threads().first() else { return Ok(()) };
    let mut filter = FunctionFilter::new(contents, Walker { thread, visit, result: Ok(()) });
    contents.index.replay_in_order(
        &mut filter,
        |filter, thread| filter.visitor.thread = thread,
        |filter| std::mem::replace(&mut filter.visitor.result, Ok(())),
    )
}
