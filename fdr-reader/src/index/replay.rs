//! Runs the stack tracker over the records again, for a view.

use std::cell::RefCell;

use rayon::prelude::*;
use thread_local::ThreadLocal;

use crate::format::native::Scratch;
use crate::index::first_pass::Chunk;
use crate::index::pipeline::Meter;
use crate::model::call::{Slice, Visitor};
use crate::stack::words::FIRST_RECORD;
use crate::stack::{Context, Tracker};
use crate::{Call, Event, Frame, Function, Log, Result, Task, Thread};

impl Log {
    pub(crate) fn thread_of(&self, run: &Chunk) -> &Thread {
        &self.threads.all[self.threads.sequences[run.sequence].thread]
    }

    pub(crate) fn context(&self, sequence: usize) -> Context<'_> {
        let thread = &self.threads.all[self.threads.sequences[sequence].thread];
        self.recordings[thread.recording].context(thread.pid, self.exitless.of(sequence))
    }

    /// Replays consecutive runs of one sequence.
    pub(crate) fn replay(
        &self,
        runs: &[Chunk],
        space: &mut Scratch,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Ok(()) };
        let sequence = &self.threads.sequences[first.sequence];
        let context = self.context(first.sequence);
        let mut tracker = match &first.saved {
            None => Tracker::start(context, sequence.start, &sequence.ancestors, visitor),
            Some((saved, ended)) => {
                let mut tracker = saved.clone();
                tracker.underlay(&sequence.ancestors[*ended..]);
                visitor.restore(tracker.visible());
                tracker
            }
        };
        for buffer in &self.threads.buffers[first.buffers.start..last.buffers.end] {
            tracker.feed(context, &self.files.reload(buffer, space)?[FIRST_RECORD..], visitor);
        }
        if last.buffers.end == sequence.buffers.end {
            tracker.finish(context, sequence.end, sequence.ending, visitor);
        } else {
            visitor.release(tracker.visible());
        }
        Ok(())
    }

    /// Replays every run on all cores, in any order, and gives each worker's visitor.
    ///
    /// `begin` tells a visitor the place of the run that it gets next.
    pub(crate) fn fold<S: Visitor + Send>(
        &self,
        new: impl Fn() -> S + Sync,
        begin: impl Fn(&mut S, usize) + Sync,
    ) -> Result<Vec<S>> {
        let meter = Meter::new(self.options.progress.as_ref(), &self.threads.buffers);
        let workers = ThreadLocal::new();
        let one = |(index, run): (usize, &Chunk)| {
            let worker = workers.get_or(|| RefCell::new((new(), Scratch::default())));
            let (visitor, space) = &mut *worker.borrow_mut();
            begin(visitor, index);
            meter.add(&self.threads.buffers[run.buffers.clone()]);
            self.replay(std::slice::from_ref(run), space, visitor)
        };
        self.runs.par_iter().enumerate().with_max_len(4).try_for_each(one)?;
        Ok(workers.into_iter().map(|worker| worker.into_inner().0).collect())
    }

    /// Raises each count to the calls that have records, for a log whose counters are missing.
    pub(crate) fn count_records(&mut self) -> Result<()> {
        struct Entries(Vec<u64>);
        impl Visitor for Entries {
            fn call(&mut self, call: &Call<'_>) {
                self.0[call.frame.function.get()] += u64::from(call.frame.is_counted());
            }
        }
        let workers = self.fold(|| Entries(vec![0; self.functions.len()]), |_, _| {})?;
        for (index, function) in self.functions.iter_mut().enumerate() {
            function.calls = function.calls.max(workers.iter().map(|one| one.0[index]).sum());
        }
        Ok(())
    }
}

/// Passes on the calls of selected functions and all that they call, with the first as the root.
pub(crate) struct FunctionFilter<'a, S> {
    pub visitor: S,
    functions: &'a [Function],
    /// Where the outermost selected frame is. Without a filter, always 0.
    root: Option<usize>,
    filtering: bool,
}

impl<'a, S: Visitor> FunctionFilter<'a, S> {
    pub fn new(log: &'a Log, visitor: S) -> Self {
        let filtering = !log.options.functions.is_empty();
        FunctionFilter {
            visitor,
            functions: &log.functions,
            root: (!filtering).then_some(0),
            filtering,
        }
    }

    fn selects(&self, frame: &Frame) -> bool {
        self.functions[frame.function.get()].selected
    }

    #[inline]
    fn inside<'s>(&self, stack: &'s [Frame]) -> Option<&'s [Frame]> {
        stack.get(self.root?..)
    }
}

impl<S: Visitor> Visitor for FunctionFilter<'_, S> {
    fn restore(&mut self, stack: &[Frame]) {
        if self.filtering {
            self.root = stack.iter().position(|frame| self.selects(frame));
        }
        self.visitor.restore(self.inside(stack).unwrap_or_default());
    }

    fn release(&mut self, stack: &[Frame]) {
        self.visitor.release(self.inside(stack).unwrap_or_default());
        self.root.take_if(|_| self.filtering);
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if self.root.is_none() && stack.last().is_some_and(|frame| self.selects(frame)) {
            self.root = Some(stack.len() - 1);
        }
        self.inside(stack).into_iter().for_each(|stack| self.visitor.push(stack));
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.inside(stack).into_iter().for_each(|stack| self.visitor.pop(stack, slice));
        self.root.take_if(|root| self.filtering && *root + 1 == stack.len());
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        // A call that ended while suspended has callers that are not on the stack.
        let on_stack = !self.filtering || !call.is_suspended;
        let root = if on_stack {
            self.root
        } else {
            call.callers.iter().chain([call.frame]).position(|frame| self.selects(frame))
        };
        if let Some(callers) = root.and_then(|root| call.callers.get(root..)) {
            self.visitor.call(&Call { callers, ..*call });
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        if let Some(callers) = self.inside(event.callers) {
            self.visitor.event(&Event { callers, ..*event });
        }
    }

    fn task(&mut self, task: &Task) {
        if self.root.is_some() || self.functions[task.function.get()].selected {
            self.visitor.task(task);
        }
    }
}
