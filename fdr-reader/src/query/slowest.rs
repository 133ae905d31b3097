//! The slowest calls of the selected functions.

use std::cmp::Reverse;

use fdr_core::Nanos;
use fdr_core::watched::Usage;
use rustc_hash::FxHashMap;

use super::best::{Best, Identity};
use crate::error::Result;
use crate::model::{Call, Ending, Faults, Frame, FunctionIndex, Outcome, Split, Task};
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
    /// Whether it [includes a tail call](Frame::includes_tail_call), so that it may have taken less.
    pub includes_tail_call: bool,
    /// Its nearest callers, at most [`SlowCall::MAX_CALLERS`], outermost first.
    pub callers: Vec<FunctionIndex>,
    /// How many callers it has.
    pub depth: usize,
    /// The waits of its thread meanwhile. They are unknown for an async call.
    pub split: Split,
    /// Its page faults, if it fired a trigger in a recording without waits.
    pub faults: Option<Faults>,
    /// If it is async, its task.
    pub task: Option<Task>,
    pub(super) sequence: usize,
    /// Whether another window of the log may have it too.
    may_recur: bool,
    /// For a call that was suspended, and so may have had several depths, its stack pointer.
    resumed_sp: Option<u64>,
}

impl SlowCall {
    /// A long call is in each snapshot that was taken meanwhile. Its remembered start may be rounded.
    fn identity(&self) -> Identity {
        let micros = self.start.0 / 1000;
        self.may_recur.then_some([
            self.thread as u64,
            self.function.0.into(),
            self.depth as u64,
            micros,
        ])
    }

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
        is_same_level && start_of(frame) == self.start
    }
}

fn start_of(frame: &Frame) -> Nanos {
    if frame.lacks_start() { frame.start() } else { frame.began() }
}

struct Finder<'a> {
    contents: &'a Contents,
    /// Whose calls come now.
    sequence: usize,
    /// By duration, start, sequence and depth, so that the order does not depend on the workers.
    best: Best<(Reverse<Nanos>, Nanos, usize, usize), SlowCall>,
    /// By sequence, function and start.
    usages: Vec<((usize, FunctionIndex, Nanos), Usage)>,
}

impl Visitor for Finder<'_> {
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let frame = call.frame;
        let function = self.contents.function(frame.function);
        if !function.selected || function.is_async || frame.poll().is_some() {
            return;
        }
        // It is the parent's call, and the child has only run inside it.
        if frame.has(Frame::INHERITED) && call.ending == Ending::Open {
            return;
        }
        let depth = call.callers.len();
        let start = start_of(frame);
        let duration = Nanos(call.end.0.saturating_sub(start.0));
        self.best.offer((Reverse(duration), start, self.sequence, depth), || {
            let nearest = &call.callers[depth.saturating_sub(SlowCall::MAX_CALLERS)..];
            SlowCall {
                function: frame.function,
                thread: self.contents.index.thread_of(self.sequence).index,
                start,
                duration,
                split: Split::all_unknown(duration.0),
                faults: None,
                ending: call.ending,
                is_inferred: frame.lacks_start(),
                includes_tail_call: frame.includes_tail_call(),
                callers: nearest.iter().map(Frame::function).collect(),
                depth,
                task: None,
                sequence: self.sequence,
                may_recur: call.ending == Ending::Open || frame.remembered().is_some(),
                resumed_sp: (frame.is_resumed() || call.is_suspended).then_some(frame.sp),
            }
        });
    }

    fn usage(&mut self, function: FunctionIndex, start: u64, usage: &Usage) {
        if self.contents.function(function).selected {
            self.usages.push(((self.sequence, function, Nanos(start)), *usage));
        }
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
            includes_tail_call: false,
            callers: Vec::new(),
            depth: 0,
            split: Split::all_unknown(duration.0),
            faults: None,
            task: Some(*task),
            sequence: self.sequence,
            may_recur: false,
            resumed_sp: None,
        });
    }
}

pub(crate) fn slowest(contents: &Contents, count: usize) -> Result<Vec<SlowCall>> {
    contents.need_times()?;
    let finders = contents.index.replay_all_with(
        || Finder {
            contents,
            sequence: 0,
            best: Best::each_once(count, SlowCall::identity),
            usages: Vec::new(),
        },
        |finder, chunk| finder.sequence = chunk.sequence,
    )?;
    let mut best = Best::each_once(count, SlowCall::identity);
    let mut usages = FxHashMap::default();
    for finder in finders {
        best.absorb(finder.best);
        usages.extend(finder.usages);
    }
    let mut calls: Vec<SlowCall> = best.finish().collect();
    for call in calls.iter_mut().filter(|call| call.task.is_none()) {
        call.split =
            contents.schedules[call.thread].split(call.start.0..call.start.0 + call.duration.0);
        if let Some(usage) = usages.get(&(call.sequence, call.function, call.start)) {
            call.split = Split([usage.blocked, usage.preempted, usage.unknown].map(Into::into))
                .at_most(call.duration.0);
            call.faults =
                Some(Faults { minor: usage.minor_faults.get(), major: usage.major_faults.get() });
        }
    }
    Ok(calls)
}
