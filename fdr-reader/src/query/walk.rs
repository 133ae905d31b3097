//! Streams everything in a log to one visitor, in order and in bounded memory.

use std::ops::Range;

use crossbeam_queue::ArrayQueue;

use crate::format::native::Scratch;
use crate::index::pipeline::{self, Meter};
use crate::index::replay::FunctionFilter;
use crate::model::call::{Slice, Visitor};
use crate::stack::Tracker;
use crate::stack::words::FIRST_RECORD;
use crate::{Call, Event, Frame, Log, Result, Task, Thread};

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
        time: fdr_core::Nanos,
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

struct Visiting<'a, F> {
    thread: &'a Thread,
    visit: F,
    result: Result<()>,
}

impl<F: FnMut(&Thread, Step<'_>) -> Result<()>> Visiting<'_, F> {
    #[inline]
    fn give(&mut self, step: Step<'_>) {
        if self.result.is_ok() {
            self.result = (self.visit)(self.thread, step);
        }
    }
}

impl<F: FnMut(&Thread, Step<'_>) -> Result<()>> Visitor for Visiting<'_, F> {
    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack {
            self.give(Step::Push { frame, callers, time: fdr_core::Nanos(frame.since) });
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

impl Log {
    /// Gives `visit` every step of every thread, thread by thread, and stops at its first error.
    ///
    /// Other cores read ahead meanwhile. A log without times is an error.
    pub fn walk(&self, visit: impl FnMut(&Thread, Step<'_>) -> Result<()>) -> Result<()> {
        self.need_times()?;
        let (sequences, buffers) = (&self.threads.sequences, &self.threads.buffers);
        let Some(thread) = self.threads().first() else { return Ok(()) };
        let spares = ArrayQueue::new((pipeline::WAITING + 2) * rayon::current_num_threads());
        let read = |batch: &Range<usize>, space: &mut Scratch| {
            let (mut block, mut ends): (Vec<u64>, _) = (spares.pop().unwrap_or_default(), vec![0]);
            block.clear();
            for buffer in &buffers[batch.clone()] {
                block.extend_from_slice(&self.files.reload(buffer, space)?[FIRST_RECORD..]);
                ends.push(block.len());
            }
            Ok((block, ends))
        };
        let meter = Meter::new(self.options.progress.as_ref(), buffers);
        let mut focus = FunctionFilter::new(self, Visiting { thread, visit, result: Ok(()) });
        let (mut number, mut current) = (0, None);
        pipeline::in_order(&pipeline::batches(buffers), read, |batch, (block, ends)| {
            for (index, bounds) in batch.clone().zip(ends.windows(2)) {
                let sequence = &sequences[number];
                focus.visitor.thread = &self.threads()[sequence.thread];
                let context = self.context(number);
                let start =
                    || Tracker::start(context, sequence.start, &sequence.ancestors, &mut focus);
                let tracker = current.get_or_insert_with(start);
                tracker.feed(context, &block[bounds[0]..bounds[1]], &mut focus);
                if index + 1 == sequence.buffers.end {
                    tracker.finish(context, sequence.end, sequence.ending, &mut focus);
                    (number, current) = (number + 1, None);
                }
            }
            meter.add(&buffers[batch.clone()]);
            // A full queue only means that this block is freed.
            drop(spares.push(block));
            std::mem::replace(&mut focus.visitor.result, Ok(()))
        })
    }
}
