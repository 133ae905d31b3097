//! A visitor that sums up, by stack, the part of a thread's calls that lies in some times.

use std::ops::Range;

use super::branches::Branches;
use super::tree::{self, CallTree};
use crate::model::{Frame, Schedule, Slice, Time};
use crate::stack::Visitor;

pub(super) struct Clipped<'a> {
    branches: Branches,
    times: Range<u64>,
    /// That of the thread whose calls come now.
    pub schedule: &'a Schedule,
    /// The time before this has gone to a stack.
    last: u64,
}

impl<'a> Clipped<'a> {
    pub fn new(times: Range<u64>, schedule: &'a Schedule) -> Self {
        Clipped { branches: Branches::new(CallTree::MAX_NODES), times, schedule, last: 0 }
    }

    pub fn finish(self) -> CallTree {
        tree::finish(self.branches, Time::Wall, true)
    }
}

impl Visitor for Clipped<'_> {
    fn passes(&mut self, stack: &[Frame], now: u64) {
        let own = self.last.max(self.times.start)..now.min(self.times.end);
        if !stack.is_empty() && !own.is_empty() {
            self.branches.spend(own.end - own.start, self.schedule.split(own));
        }
        self.last = now;
    }

    fn restore(&mut self, stack: &[Frame]) {
        self.branches.restore(stack);
    }

    fn release(&mut self, stack: &[Frame]) {
        self.branches.release(stack);
    }

    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack {
            self.passes(callers, frame.since);
        }
        self.branches.push(stack);
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.passes(stack, slice.end.0);
        self.branches.pop(stack, Slice::default());
    }
}
