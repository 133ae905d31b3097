//! Tells a visitor of a thread's waits, each with the stack that the thread had meanwhile.

use super::visitor::Visitor;
use crate::clock::NEVER;
use crate::model::{Call, Event, Frame, FunctionIndex, Slice, Task, Wait};

/// Passes everything on, with the waits in between. None falls into a call that takes the fast path.
pub(crate) struct Waits<'a, V> {
    pub visitor: V,
    /// Those that the visitor has not been told all of, in order.
    pub rest: &'a [Wait],
    /// It has been told of the time before this.
    pub told_until: u64,
}

impl<'a, V: Visitor> Waits<'a, V> {
    pub fn new(visitor: V) -> Self {
        Waits { visitor, rest: &[], told_until: 0 }
    }

    /// Turns to a thread that has these waits.
    pub fn follow(&mut self, waits: &'a [Wait]) {
        self.rest = waits;
        self.told_until = 0;
    }

    #[inline]
    fn come_to(&mut self, stack: &[Frame], now: u64) {
        if now > self.fast_until() {
            self.tell(stack, now);
        }
    }

    #[inline(never)]
    fn tell(&mut self, stack: &[Frame], now: u64) {
        if !stack.is_empty() {
            for wait in self.rest.iter().take_while(|wait| wait.start.0 < now) {
                self.visitor.wait(stack, wait.within(&(self.told_until..now)));
            }
        }
        self.rest = &self.rest[self.rest.partition_point(|wait| wait.end.0 <= now)..];
        self.told_until = self.told_until.max(now);
    }
}

impl<V: Visitor> Visitor for Waits<'_, V> {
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
        self.rest.first().map_or(NEVER, |next| next.start.0)
    }

    fn passes(&mut self, stack: &[Frame], now: u64) {
        self.come_to(stack, now);
    }

    fn restore(&mut self, stack: &[Frame]) {
        self.visitor.restore(stack);
    }

    fn release(&mut self, stack: &[Frame]) {
        self.visitor.release(stack);
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack {
            self.come_to(callers, frame.since);
        }
        self.visitor.push(stack);
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.come_to(stack, slice.end.0);
        self.visitor.pop(stack, slice);
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        self.visitor.call(call);
    }

    fn event(&mut self, event: &Event<'_>) {
        self.visitor.event(event);
    }

    fn task(&mut self, task: &Task) {
        self.visitor.task(task);
    }
}
