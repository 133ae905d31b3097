//! Narrows a thread's stacks to the selected functions and all that they call.

use crate::model::{Call, Event, Frame, Function, Slice, Split, Task};
use crate::open::Contents;
use crate::stack::Visitor;

/// Passes on what lies under a selected frame, with the outermost such as the root of each stack.
pub(super) struct FunctionFilter<'a, V> {
    pub visitor: V,
    functions: &'a [Function],
    /// Where the outermost selected frame is. Without a filter, always 0.
    root: Option<usize>,
    is_filtering: bool,
}

impl<'a, V: Visitor> FunctionFilter<'a, V> {
    pub fn new(contents: &'a Contents, visitor: V) -> Self {
        let is_filtering = !contents.options.functions.is_empty();
        let root = if is_filtering { None } else { Some(0) };
        FunctionFilter { visitor, functions: &contents.functions, root, is_filtering }
    }

    fn selects(&self, frame: &Frame) -> bool {
        self.functions[frame.function.get()].selected
    }

    #[inline]
    fn narrowed<'s>(&self, stack: &'s [Frame]) -> Option<&'s [Frame]> {
        stack.get(self.root?..)
    }
}

impl<V: Visitor> Visitor for FunctionFilter<'_, V> {
    fn restore(&mut self, stack: &[Frame]) {
        if self.is_filtering {
            self.root = stack.iter().position(|frame| self.selects(frame));
        }
        self.visitor.restore(self.narrowed(stack).unwrap_or_default());
    }

    fn release(&mut self, stack: &[Frame]) {
        self.visitor.release(self.narrowed(stack).unwrap_or_default());
        if self.is_filtering {
            self.root = None;
        }
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if self.root.is_none() && stack.last().is_some_and(|frame| self.selects(frame)) {
            self.root = Some(stack.len() - 1);
        }
        if let Some(stack) = self.narrowed(stack) {
            self.visitor.push(stack);
        }
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        if let Some(stack) = self.narrowed(stack) {
            self.visitor.pop(stack, slice);
        }
        if self.is_filtering && self.root.is_some_and(|root| root + 1 == stack.len()) {
            self.root = None;
        }
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        // A call that ended while suspended has callers that are not on the stack.
        let root = if self.is_filtering && call.is_suspended {
            call.callers.iter().chain([call.frame]).position(|frame| self.selects(frame))
        } else {
            self.root
        };
        if let Some(callers) = root.and_then(|root| call.callers.get(root..)) {
            self.visitor.call(&Call { callers, ..*call });
        }
    }

    fn wait(&mut self, stack: &[Frame], split: Split) {
        if let Some(stack @ [_, ..]) = self.narrowed(stack) {
            self.visitor.wait(stack, split);
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        if let Some(callers) = self.narrowed(event.callers) {
            self.visitor.event(&Event { callers, ..*event });
        }
    }

    fn task(&mut self, task: &Task) {
        if self.root.is_some() || self.functions[task.function.get()].selected {
            self.visitor.task(task);
        }
    }
}
