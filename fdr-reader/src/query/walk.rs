//! Streams everything in a log to one closure, in order and in bounded memory.

use fdr_core::Nanos;

use super::filter::FunctionFilter;
use crate::error::Result;
use crate::model::{Call, Ending, Event, Frame, Slice, Task, Thread};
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
    min_duration: Nanos,
    /// How many frames of the stack have been given. A push waits until its call is known to be long enough.
    given: usize,
}

impl<F: FnMut(&Thread, Step<'_>) -> Result<()>> Walker<'_, F> {
    #[inline]
    fn give(&mut self, step: Step<'_>) {
        if self.result.is_ok() {
            self.result = (self.visit)(self.thread, step);
        }
    }

    /// Gives the pushes of `frame` and of its callers that are still waiting.
    #[inline]
    fn give_pushes(&mut self, frame: &Frame, callers: &[Frame]) {
        for depth in self.given..=callers.len() {
            let frame = callers.get(depth).unwrap_or(frame);
            self.give(Step::Push { frame, callers: &callers[..depth], time: Nanos(frame.since) });
        }
        self.given = self.given.max(callers.len() + 1);
    }
}

impl<F: FnMut(&Thread, Step<'_>) -> Result<()>> Visitor for Walker<'_, F> {
    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack
            && (self.min_duration == Nanos(0) || frame.is_inferred())
        {
            self.give_pushes(frame, callers);
        }
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        if let [callers @ .., frame] = stack
            && (self.given > callers.len() || slice.total >= self.min_duration)
        {
            self.give_pushes(frame, callers);
            self.give(Step::Pop { frame, callers, slice });
            self.given = callers.len();
        }
    }

    fn call(&mut self, call: &Call<'_>) {
        let is_kept = call.duration() >= self.min_duration || call.ending == Ending::Open;
        if !call.is_suspended && is_kept {
            self.give_pushes(call.frame, call.callers);
        }
        if is_kept || !call.is_suspended && self.given > call.callers.len() {
            self.give(Step::Call(*call));
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        if let [callers @ .., frame] = event.callers {
            self.give_pushes(frame, callers);
        }
        self.give(Step::Event(*event));
    }

    fn task(&mut self, task: &Task) {
        if task.end.0 - task.start.0 >= self.min_duration.0 {
            self.give(Step::Task(*task));
        }
    }
}

pub(crate) fn walk(
    contents: &Contents,
    visit: impl FnMut(&Thread, Step<'_>) -> Result<()>,
) -> Result<()> {
    contents.need_times()?;
    let Some(thread) = contents.threads().first() else { return Ok(()) };
    let mut filter = FunctionFilter::new(
        contents,
        Walker {
            thread,
            visit,
            result: Ok(()),
            min_duration: contents.options.min_duration,
            given: 0,
        },
    );
    contents.index.replay_in_order(
        &mut filter,
        |filter, thread| filter.visitor.thread = thread,
        |filter| std::mem::replace(&mut filter.visitor.result, Ok(())),
    )
}
