//! The slowest calls of the selected functions, and what each of them did.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use crate::format::native::Scratch;
use crate::index::first_pass::Chunk;
use crate::model::call::{Slice, Visitor};
use crate::query::outline::Outliner;
use crate::{Call, Ending, Event, Frame, FunctionIndex, Item, Line, Log, Outcome, Result, Task};

/// One of the slowest calls. [`Log::subtree`] shows what it did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlowCall {
    /// The function.
    pub function: FunctionIndex,
    /// The place in [`Log::threads`] of the thread on which it ended.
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
    sequence: usize,
    /// For a call that was suspended, and so may have had several depths, its stack pointer.
    resumed_sp: Option<u64>,
}

impl SlowCall {
    /// The most callers that are named.
    pub const MAX_CALLERS: usize = 16;

    fn is(&self, frame: &Frame, depth: usize) -> bool {
        let same_place = self.resumed_sp.map_or(depth == self.depth, |sp| frame.sp == sp);
        frame.function == self.function
            && match self.task {
                Some(task) => frame.poll().is_some_and(|poll| poll.task == task.id),
                None => same_place && frame.start() == self.start,
            }
    }
}

/// Keeps the first `limit` of many values by key, in at most twice that room.
struct Best<K, V> {
    limit: usize,
    kept: Vec<(K, V)>,
    /// No value with a later key can be among the first.
    bar: Option<K>,
}

impl<K: Ord + Copy, V> Best<K, V> {
    fn new(limit: usize) -> Self {
        Best { limit, kept: Vec::new(), bar: None }
    }

    #[inline]
    fn offer(&mut self, key: K, value: impl FnOnce() -> V) {
        if self.bar.is_none_or(|bar| key < bar) {
            self.kept.push((key, value()));
            if self.kept.len() / 2 > self.limit {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        self.kept.sort_by_key(|(key, _)| *key);
        self.bar = self.kept.get(self.limit).map(|(key, _)| *key).or(self.bar);
        self.kept.truncate(self.limit);
    }

    fn finish(mut self) -> impl Iterator<Item = V> {
        self.trim();
        self.kept.into_iter().map(|(_, value)| value)
    }
}

struct Finder<'a> {
    log: &'a Log,
    sequence: usize,
    best: Best<(Reverse<Nanos>, Nanos, usize, usize), SlowCall>,
}

impl Finder<'_> {
    fn plain(
        &self,
        function: FunctionIndex,
        start: Nanos,
        duration: Nanos,
        ending: Ending,
    ) -> SlowCall {
        let (sequence, thread) = (self.sequence, self.log.threads.sequences[self.sequence].thread);
        let (is_inferred, callers, depth, task, resumed_sp) = Default::default();
        SlowCall {
            function,
            thread,
            start,
            duration,
            ending,
            is_inferred,
            callers,
            depth,
            task,
            sequence,
            resumed_sp,
        }
    }
}

impl Visitor for Finder<'_> {
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let (frame, function) = (call.frame, self.log.function(call.frame.function));
        if !function.selected || function.is_async || frame.poll().is_some() {
            return;
        }
        let (start, duration, depth) = (frame.start(), call.duration(), call.callers.len());
        let plain = self.plain(frame.function, start, duration, call.ending);
        self.best.offer((Reverse(duration), start, self.sequence, depth), || {
            let nearest = &call.callers[depth.saturating_sub(SlowCall::MAX_CALLERS)..];
            let callers = nearest.iter().map(Frame::function).collect();
            let resumed_sp = (frame.is_resumed() || call.is_suspended).then_some(frame.sp);
            SlowCall { is_inferred: frame.is_inferred(), callers, depth, resumed_sp, ..plain }
        });
    }

    fn task(&mut self, task: &Task) {
        let ending = match task.outcome {
            Outcome::Ready => Ending::Returned,
            Outcome::Dropped => Ending::Unwound,
            Outcome::Panicked => Ending::Panicked,
        };
        if self.log.function(task.function).selected {
            let plain =
                self.plain(task.function, task.start, Nanos(task.end.0 - task.start.0), ending);
            let key = (Reverse(plain.duration), task.start, self.sequence, 0);
            self.best.offer(key, || SlowCall { task: Some(*task), ..plain });
        }
    }
}

/// The number and the time of a call's direct callees, by function.
type Callees = BTreeMap<FunctionIndex, (u64, u64)>;

struct Kept {
    /// The start of its outermost line, which orders polls on different threads, and its number.
    order: (Nanos, u64),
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
}

impl Visitor for Capture<'_> {
    fn push(&mut self, stack: &[Frame]) {
        let [callers @ .., frame] = stack else { return };
        if self.callees.is_empty() {
            if !self.target.is(frame, callers.len()) {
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
        let (Some(frame), Some(callees)) = (stack.last(), self.callees.pop()) else { return };
        let (number, line) = self.outliner.pop(frame, slice);
        if let Some(siblings) = self.callees.last_mut() {
            let (calls, time) = siblings.entry(frame.function).or_default();
            (*calls, *time) = (*calls + 1, *time + line.duration.0);
        }
        let (order, parent) = ((self.root_start, number), self.outliner.open.last().copied());
        let key = (Reverse(line.duration), line.depth, number);
        self.calls.offer(key, || Kept { order, parent, line, callees });
    }

    fn event(&mut self, event: &Event<'_>) {
        if let Some(&parent) = self.outliner.open.last() {
            let (number, line) = self.outliner.event(event);
            let (order, parent) = ((self.root_start, number), Some(parent));
            self.events.offer(number, || Kept { order, parent, line, callees: Callees::new() });
        }
    }
}

impl Capture<'_> {
    fn finish(self) -> Vec<Line> {
        let mut kept: Vec<Kept> = self.calls.finish().collect();
        let places: FxHashMap<_, _> =
            kept.iter().enumerate().map(|(at, one)| (one.order.1, at)).collect();
        let parent_of = |one: &Kept| places.get(&one.parent?).copied();
        for index in 0..kept.len() {
            let (parent, duration) = (parent_of(&kept[index]), kept[index].line.duration);
            if let (Some(parent), &Item::Call { function, .. }) = (parent, &kept[index].line.item)
                && let Some((calls, time)) = kept[parent].callees.get_mut(&function)
            {
                (*calls, *time) = (*calls - 1, *time - duration.0);
            }
        }
        kept.extend(self.events.finish().filter(|event| parent_of(event).is_some()));
        kept.sort_by_key(|one| one.order);

        // The calls that a line omits come after all the lines under it.
        let (mut lines, mut waiting) = (Vec::new(), Vec::<Line>::new());
        for Kept { line, callees, .. } in kept {
            lines.extend(std::iter::from_fn(|| {
                waiting.pop_if(|omitted| omitted.depth > line.depth)
            }));
            let mut rest: Vec<_> =
                callees.into_iter().filter(|(_, (calls, _))| *calls > 0).collect();
            rest.sort_by_key(|(_, (_, time))| *time);
            waiting.extend(rest.into_iter().map(|(function, (calls, time))| Line {
                thread: line.thread,
                depth: line.depth + 1,
                start: None,
                duration: Nanos(time),
                item: Item::Omitted { function, calls },
            }));
            lines.push(line);
        }
        lines.extend(waiting.into_iter().rev());
        lines
    }
}

impl Log {
    /// The `count` slowest calls of the selected functions, the slowest first.
    ///
    /// Calls that are open or inferred take part with the time that is known of them.
    pub fn slowest(&self, count: usize) -> Result<Vec<SlowCall>> {
        self.need_times()?;
        let new = || Finder { log: self, sequence: 0, best: Best::new(count) };
        let workers = self.fold(new, |finder, run| finder.sequence = self.runs[run].sequence)?;
        let mut best = Best::new(count);
        best.kept.extend(workers.into_iter().flat_map(|finder| finder.best.kept));
        Ok(best.finish().collect())
    }

    /// A call and all that it called; for an async call, each of its polls that is in the log.
    ///
    /// If that is more than `calls` calls, the longest get a line each and the rest are summed up.
    pub fn subtree(&self, call: &SlowCall, calls: usize) -> Result<Vec<Line>> {
        let mut capture = Capture {
            target: call,
            outliner: Outliner::default(),
            root_start: call.start,
            callees: Vec::new(),
            calls: Best::new(calls),
            events: Best::new(calls),
        };
        let (home, mut space) = (&self.threads()[call.thread], Scratch::default());
        for runs in self.runs.chunk_by(|a, b| a.sequence == b.sequence) {
            let thread = self.thread_of(&runs[0]);
            let same_process = (thread.recording, thread.pid, thread.program_number)
                == (home.recording, home.pid, home.program_number);
            if runs[0].sequence == call.sequence || call.task.is_some() && same_process {
                let sequence = &self.threads.sequences[runs[0].sequence];
                let begins =
                    |run: &Chunk| run.saved.as_ref().map_or(sequence.start, |at| at.0.now());
                let first =
                    runs.partition_point(|run| begins(run) < call.start.0).saturating_sub(1);
                let end = runs.partition_point(|run| begins(run) <= call.start.0 + call.duration.0);
                capture.outliner.thread = thread.index;
                self.replay(&runs[first..end.max(first)], &mut space, &mut capture)?;
            }
        }
        Ok(capture.finish())
    }
}
