//! What one call did: a line for each of the longest calls under it, and sums for the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use super::best::Best;
use super::outline::{Item, Line, Outliner, complete};
use super::slowest::SlowCall;
use crate::error::Result;
use crate::format::Scratch;
use crate::model::{Call, Event, Frame, FunctionIndex, Slice, Timing};
use crate::open::Contents;
use crate::stack::Visitor;

pub(crate) fn subtree(contents: &Contents, call: &SlowCall, calls: usize) -> Result<Vec<Line>> {
    let index = &contents.index;
    let mut capture = Capture {
        target: call,
        outliner: Outliner::new(call.thread),
        root_start: call.start,
        callees: Vec::new(),
        calls: Best::new(calls),
        events: Best::new(calls),
        most: calls,
        is_over: false,
    };
    let process = contents.threads()[call.thread].process();
    let mut scratch = Scratch::default();
    for sequence in 0..index.threads.sequences.len() {
        let thread = index.thread_of(sequence);
        let may_poll = call.as_async().is_some() && thread.process() == process;
        if sequence == call.sequence || may_poll {
            let chunks =
                index.chunks_during(sequence, call.start.0..=call.start.0 + call.duration.0);
            capture.outliner.thread = thread.index;
            index.replay(chunks, &mut scratch, &mut capture)?;
        }
    }
    let mut lines = capture.finish();
    complete(&mut lines, contents);
    Ok(lines)
}

/// The direct calls of one function by one call.
#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    time: u64,
}

type Callees = BTreeMap<FunctionIndex, Sum>;

/// A line that may be shown.
struct Kept {
    /// The start of its outermost line, which orders polls on different threads.
    root_start: Nanos,
    number: u64,
    parent: Option<u64>,
    line: Line,
    callees: Callees,
}

/// Gathers the lines under one call.
struct Capture<'a> {
    target: &'a SlowCall,
    outliner: Outliner,
    root_start: Nanos,
    /// One for each open line.
    callees: Vec<Callees>,
    /// The longest first, and of equals the outer, so that a line's callers are kept when it is.
    calls: Best<(Reverse<Nanos>, usize, u64), Kept>,
    events: Best<u64, Kept>,
    /// How many of each are kept.
    most: usize,
    /// Whether the call has been seen to its end.
    is_over: bool,
}

impl Visitor for Capture<'_> {
    fn push(&mut self, stack: &[Frame]) {
        let [callers @ .., frame] = stack else { return };
        if self.callees.is_empty() {
            if self.is_over || !self.target.has_frame(frame, callers.len()) {
                return;
            }
            self.root_start = Nanos(frame.since);
        }
        self.outliner.push();
        self.callees.push(Callees::new());
    }

    fn call(&mut self, call: &Call<'_>) {
        if !self.callees.is_empty() {
            self.outliner.note(call);
        }
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        let Some(frame) = stack.last() else { return };
        let Some(callees) = self.callees.pop() else { return };
        let (number, line) = self.outliner.pop(frame, slice);
        // By a coarse clock, calls that took no tick have the same start as the one after them.
        if self.callees.is_empty() && self.target.may_have_namesakes() {
            self.is_over = self.target.ends_with(frame, slice);
            if !self.is_over {
                (self.calls, self.events) = (Best::new(self.most), Best::new(self.most));
                return;
            }
        }
        if let Some(siblings) = self.callees.last_mut() {
            let sum = siblings.entry(frame.function).or_default();
            sum.calls += 1;
            sum.time += line.duration.0;
        }
        let parent = self.outliner.innermost();
        let root_start = self.root_start;
        let key = (Reverse(line.duration), line.depth, number);
        self.calls.offer(key, || Kept { root_start, number, parent, line, callees });
    }

    fn event(&mut self, event: &Event<'_>) {
        let parent = self.outliner.innermost();
        if parent.is_some() {
            let (number, line) = self.outliner.event(event);
            let root_start = self.root_start;
            let callees = Callees::new();
            self.events.offer(number, || Kept { root_start, number, parent, line, callees });
        }
    }
}

impl Capture<'_> {
    fn finish(self) -> Vec<Line> {
        let mut kept: Vec<Kept> = self.calls.finish().collect();
        let indices: FxHashMap<_, _> =
            kept.iter().enumerate().map(|(index, one)| (one.number, index)).collect();
        let parent_of = |one: &Kept| indices.get(&one.parent?).copied();
        // A call that has a line is not among those that its caller omits.
        for index in 0..kept.len() {
            let duration = kept[index].line.duration;
            if let Item::Call { function, .. } = kept[index].line.item
                && let Some(parent) = parent_of(&kept[index])
                && let Some(sum) = kept[parent].callees.get_mut(&function)
            {
                sum.calls -= 1;
                sum.time -= duration.0;
            }
        }
        kept.extend(self.events.finish().filter(|event| parent_of(event).is_some()));
        kept.sort_by_key(|one| (one.root_start, one.number));

        // The calls that a line omits come after all the lines under it.
        let mut lines = Vec::new();
        let mut waiting: Vec<Line> = Vec::new();
        for Kept { line, callees, .. } in kept {
            while let Some(omitted) = waiting.pop_if(|omitted| omitted.depth > line.depth) {
                lines.push(omitted);
            }
            let mut omitted: Vec<_> =
                callees.into_iter().filter(|(_, sum)| sum.calls > 0).collect();
            omitted.sort_by_key(|(_, sum)| sum.time);
            for (function, sum) in omitted {
                waiting.push(Line {
                    thread: line.thread,
                    depth: line.depth + 1,
                    start: None,
                    duration: Nanos(sum.time),
                    split: None,
                    item: Item::Omitted { function, calls: sum.calls },
                    timing: Timing::Precise,
                    precise: None,
                });
            }
            lines.push(line);
        }
        lines.extend(waiting.into_iter().rev());
        lines
    }
}
