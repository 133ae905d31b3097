//! Cuts a chunk's calls to some times, for a visitor that adds them up.
//!
//! A frame that outlasts a chunk is popped at its end with the time that it has had there, so that no chunk needs to know
//! where an earlier one was cut.

use std::ops::RangeInclusive;

use fdr_core::Nanos;

use crate::model::{Call, Ending, Frame, FunctionIndex, Slice, Task};
use crate::stack::Visitor;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Before,
    Inside,
    After,
}

pub(super) struct Within<V> {
    pub visitor: V,
    times: RangeInclusive<u64>,
    phase: Phase,
    /// When the visitor joins this chunk.
    start: u64,
    /// For each frame that was open then and still is, its self time until then.
    earlier: Vec<u64>,
    /// Whether the stack of the chunk's start is still to come.
    awaits_stack: bool,
}

/// The stay until `now` of the frame at `depth`.
fn so_far(stack: &[Frame], depth: usize, now: u64) -> Slice {
    let in_callee = stack.get(depth + 1).map_or(0, |callee| now.saturating_sub(callee.since));
    Slice::of(&stack[depth], now, stack[depth].children + in_callee)
}

impl<V: Visitor> Within<V> {
    pub fn new(visitor: V, times: RangeInclusive<u64>) -> Self {
        Within {
            visitor,
            times,
            phase: Phase::After,
            start: 0,
            earlier: Vec::new(),
            awaits_stack: false,
        }
    }

    /// Turns to a chunk that begins at `start`.
    pub fn begin(&mut self, start: u64) {
        self.phase = Phase::Before;
        self.start = start.max(*self.times.start());
        self.awaits_stack = true;
    }

    /// Whether the visitor is to hear of what happens at `now`, until which the thread has had this stack.
    #[inline]
    fn comes_to(&mut self, stack: &[Frame], now: u64) -> bool {
        self.awaits_stack = false;
        if self.phase == Phase::Before && now >= self.start {
            self.phase = Phase::Inside;
            self.earlier = Vec::from_iter(
                (0..stack.len()).map(|depth| so_far(stack, depth, self.start).self_time.0),
            );
            self.visitor.passes(&[], self.start);
            self.visitor.restore(stack);
        }
        if self.phase == Phase::Inside && now > *self.times.end() {
            self.leave(stack, *self.times.end(), true);
        }
        self.phase == Phase::Inside
    }

    /// Pops all frames. Unless it `is_last`, another chunk ends their calls.
    fn leave(&mut self, stack: &[Frame], now: u64, is_last: bool) {
        for (depth, frame) in stack.iter().enumerate().rev() {
            let slice = so_far(stack, depth, now);
            if is_last {
                self.call(&Call::of(frame, &stack[..depth], slice, Ending::Open));
            }
            self.pop_cut(&stack[..=depth], slice);
        }
        self.phase = Phase::After;
    }

    #[inline]
    fn pop_cut(&mut self, stack: &[Frame], mut slice: Slice) {
        if self.earlier.len() == stack.len()
            && let Some(earlier) = self.earlier.pop()
        {
            slice.start = Nanos(self.start);
            slice.total = Nanos(slice.end.0.saturating_sub(self.start));
            slice.self_time.0 = slice.self_time.0.saturating_sub(earlier);
        }
        self.visitor.pop(stack, slice);
    }
}

impl<V: Visitor> Visitor for Within<V> {
    const TAKES_FAST_PATH: bool = V::TAKES_FAST_PATH;

    #[inline(always)]
    fn fast_entry(&mut self, function: FunctionIndex) {
        self.visitor.fast_entry(function);
    }

    #[inline(always)]
    fn fast_exit(&mut self, function: FunctionIndex, total: u64, own: u64) {
        self.visitor.fast_exit(function, total, own);
    }

    #[inline]
    fn fast_until(&self) -> u64 {
        if self.phase == Phase::Inside {
            self.visitor.fast_until().min(*self.times.end())
        } else {
            0
        }
    }

    fn passes(&mut self, stack: &[Frame], now: u64) {
        if !self.awaits_stack && self.comes_to(stack, now) {
            self.leave(stack, now, false);
        }
    }

    fn restore(&mut self, _: &[Frame]) {
        self.awaits_stack = false;
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack
            && self.comes_to(callers, frame.since)
        {
            self.visitor.push(stack);
        }
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        if self.comes_to(stack, slice.end.0) {
            self.pop_cut(stack, slice);
        }
    }

    /// A call that began earlier is neither counted nor timed.
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        if self.times.contains(&call.frame.start().0) && self.times.contains(&call.end.0) {
            self.visitor.call(call);
        }
    }

    fn task(&mut self, task: &Task) {
        if self.times.contains(&task.end.0) {
            self.visitor.task(task);
        }
    }
}
