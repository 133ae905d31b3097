//! Runs the stack machine over the records again, for a view.

use std::cell::RefCell;

use rayon::prelude::*;
use thread_local::ThreadLocal;

use crate::format::native::Space;
use crate::index::first_pass::Run;
use crate::index::pipeline::Meter;
use crate::model::call::{Sink, Slice};
use crate::stack::words::FIRST_RECORD;
use crate::stack::{Context, Machine};
use crate::{Call, Event, Frame, Function, Log, Result, Task, Thread};

impl Log {
    pub(crate) fn thread_of(&self, run: &Run) -> &Thread {
        &self.threads.all[self.threads.strands[run.strand].thread]
    }

    pub(crate) fn context(&self, strand: usize) -> Context<'_> {
        let thread = &self.threads.all[self.threads.strands[strand].thread];
        self.recordings[thread.recording].context(thread.pid, self.exitless.of(strand))
    }

    /// Replays consecutive runs of one strand.
    pub(crate) fn replay(
        &self,
        runs: &[Run],
        space: &mut Space,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Ok(()) };
        let strand = &self.threads.strands[first.strand];
        let context = self.context(first.strand);
        let mut machine = match &first.saved {
            None => Machine::start(context, strand.start, &strand.ancestors, sink),
            Some((saved, ended)) => {
                let mut machine = saved.clone();
                machine.underlay(&strand.ancestors[*ended..]);
                sink.restore(machine.visible());
                machine
            }
        };
        for buffer in &self.threads.buffers[first.buffers.start..last.buffers.end] {
            machine.feed(context, &self.files.reload(buffer, space)?[FIRST_RECORD..], sink);
        }
        if last.buffers.end == strand.buffers.end {
            machine.finish(context, strand.end, strand.ending, sink);
        } else {
            sink.release(machine.visible());
        }
        Ok(())
    }

    /// Replays every run on all cores, in any order, and gives each worker's sink.
    ///
    /// `begin` tells a sink the place of the run that it gets next.
    pub(crate) fn fold<S: Sink + Send>(
        &self,
        new: impl Fn() -> S + Sync,
        begin: impl Fn(&mut S, usize) + Sync,
    ) -> Result<Vec<S>> {
        let meter = Meter::new(self.options.progress.as_ref(), &self.threads.buffers);
        let workers = ThreadLocal::new();
        let one = |(index, run): (usize, &Run)| {
            let worker = workers.get_or(|| RefCell::new((new(), Space::default())));
            let (sink, space) = &mut *worker.borrow_mut();
            begin(sink, index);
            meter.add(&self.threads.buffers[run.buffers.clone()]);
            self.replay(std::slice::from_ref(run), space, sink)
        };
        self.runs.par_iter().enumerate().with_max_len(4).try_for_each(one)?;
        Ok(workers.into_iter().map(|worker| worker.into_inner().0).collect())
    }

    /// Raises each count to the calls that have records, for a log whose counters are missing.
    pub(crate) fn count_records(&mut self) -> Result<()> {
        struct Entries(Vec<u64>);
        impl Sink for Entries {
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
pub(crate) struct Focus<'a, S> {
    pub sink: S,
    functions: &'a [Function],
    /// Where the outermost selected frame is. Without a filter, always 0.
    root: Option<usize>,
    filtering: bool,
}

impl<'a, S: Sink> Focus<'a, S> {
    pub fn new(log: &'a Log, sink: S) -> Self {
        let filtering = !log.options.functions.is_empty();
        Focus { sink, functions: &log.functions, root: (!filtering).then_some(0), filtering }
    }

    fn selects(&self, frame: &Frame) -> bool {
        self.functions[frame.function.get()].selected
    }

    #[inline]
    fn inside<'s>(&self, stack: &'s [Frame]) -> Option<&'s [Frame]> {
        stack.get(self.root?..)
    }
}

impl<S: Sink> Sink for Focus<'_, S> {
    fn restore(&mut self, stack: &[Frame]) {
        if self.filtering {
            self.root = stack.iter().position(|frame| self.selects(frame));
        }
        self.sink.restore(self.inside(stack).unwrap_or_default());
    }

    fn release(&mut self, stack: &[Frame]) {
        self.sink.release(self.inside(stack).unwrap_or_default());
        self.root.take_if(|_| self.filtering);
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if self.root.is_none() && stack.last().is_some_and(|frame| self.selects(frame)) {
            self.root = Some(stack.len() - 1);
        }
        self.inside(stack).into_iter().for_each(|stack| self.sink.push(stack));
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.inside(stack).into_iter().for_each(|stack| self.sink.pop(stack, slice));
        self.root.take_if(|root| self.filtering && *root + 1 == stack.len());
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        // A call that ended while suspended has callers that are not on the stack.
        let on_stack = !self.filtering || !call.is_parked;
        let root = if on_stack {
            self.root
        } else {
            call.callers.iter().chain([call.frame]).position(|frame| self.selects(frame))
        };
        if let Some(callers) = root.and_then(|root| call.callers.get(root..)) {
            self.sink.call(&Call { callers, ..*call });
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        if let Some(callers) = self.inside(event.callers) {
            self.sink.event(&Event { callers, ..*event });
        }
    }

    fn task(&mut self, task: &Task) {
        if self.root.is_some() || self.functions[task.function.get()].selected {
            self.sink.task(task);
        }
    }
}
