//! The slowest calls of the selected functions.

use std::cmp::Reverse;

use fdr_core::Nanos;

use super::best::Best;
use crate::error::Result;
use crate::model::{Call, Ending, Frame, FunctionIndex, Outcome, Task};
use crate::open::Contents;
use crate::stack::Visitor;

/// One of the slowest calls. [`Log::subtree`](crate::Log::subtree) shows what it did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlowCall {
    /// The function.
    pub function: FunctionIndex,
    /// The place in [`Log::threads`](crate::Log::threads) of the thread on which it ended.
    pub thread: usize,
    /// When it began.
    pub start: Nanos,
    /// How long it took; for an async call, its wall time.
    pub duration: Nanos,
    /// How it ended. An async call that was dropped is [`Ending::Unwound`].
    pub ending: Ending,
    /// Whether its entry is not in the log, so that it took longer still.
    pub is_inferred: bool,
    /// Its nearest callers, at most [`SlowCall::MAX_CALLERS`], outermost first.
    pub callers: Vec<FunctionIndex>,
    /// How many callers it has.
    pub depth: usize,
    /// If it is async, its task.
    pub task: Option<Task>,
    pub(super) sequence: usize,
    /// For a call that was suspended, and so may have had several depths, its stack pointer.
    resumed_sp: Option<u64>,
}

impl SlowCall {
    /// The most callers that are named.
    pub const MAX_CALLERS: usize = 16;

    /// Whether `frame`, with `depth` callers, is this call's, or one of its polls.
    pub(super) fn has_frame(&self, frame: &Frame, depth: usize) -> bool {
        if frame.function != self.function {
            return false;
        }
        if let Some(task) = self.task {
            return frame.poll().is_some_and(|poll| poll.task == task.id);
        }
        let is_same_level = self.resumed_sp.map_or(depth == self.depth, |sp| frame.sp == sp);
        is_same_level && frame.start() == self.start
    }
}

struct Finder<'a> {
    contents: &'a Contents,
    /// Whose calls come now.
    sequence: usize,
    /// By duration, start, sequence and depth, so that the order does not depend on the workers.
    best: Best<(Reverse<Nanos>, Nanos, usize, usize), SlowCall>,
}

impl Visitor for Finder<'_> {
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let frame = call.frame;
        let function = self.contents.function(frame.function);
        if !function.selected || function.is_async || frame.poll().is_some() {
            return;
        }
        let depth = call.callers.len();
        self.best.offer((Reverse(call.duration()), frame.start(), self.sequence, depth), || {
            let nearest = &call.callers[depth.saturating_sub(SlowCall::MAX_CALLERS)..];
            SlowCall {
                function: frame.function,
                thread: self.contents.index.thread_of(self.sequence).index,
                start: frame.start(),
                duration: call.duration(),
                ending: call.ending,
                is_inferred: frame.is_inferred(),
                callers: nearest.iter().map(Frame::function).collect(),
                depth,
                task: None,
                sequence: self.sequence,
                resumed_sp: (frame.is_resumed() || call.is_suspended).then_some(frame.sp),
            }
        });
    }

    fn task(&mut self, task: &Task) {
        if !self.contents.function(task.function).selected {
            return;
        }
        let duration = Nanos(task.end.0 - task.start.0);
        self.best.offer((Reverse(duration), task.start, self.sequence, 0), || SlowCall {
            function: task.function,
            thread: self.contents.index.thread_of(self.sequence).index,
            start: task.start,
            duration,
            ending: match task.outcome {
                Outcome::Ready => Ending::Returned,
                Outcome::Dropped => Ending::Unwound,
                Outcome::Panicked => Ending::Panicked,
            },
            is_inferred: false,
            callers: Vec::new(),
            depth: 0,
            task: Some(*task),
            sequence: self.sequence,
            resumed_sp: None,
        });
    }
}

pub(crate) fn slowest(contents: &Contents, count: usize) -> Result<Vec<SlowCall>> {
    contents.need_times()?;
    let finders = contents.index.replay_all_with(
        || Finder { contents, sequence: 0, best: Best::new(count) },
        |finder, chunk| finder.sequence = chunk.sequence,
    )?;
    let mut best = Best::new(count);
    for finder in finders {
        best.absorb(finder.best);
    }
    Ok(best.finish().collect())
}
