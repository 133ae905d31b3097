//! The slowest calls of the selected functions.

use std::cmp::Reverse;
use std::ops::Range;

use fdr_core::Nanos;
use fdr_core::watched::Usage;
use rustc_hash::FxHashMap;

use super::best::{Best, Identity};
use super::part::Part;
use super::pending;
use crate::error::Result;
use crate::model::{
    AsyncCall, Call, Ending, Faults, Frame, FunctionIndex, Outcome, PendingCall, Slice, Split,
    Task, Thread, Timing,
};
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
    /// If it is async and has ended, what is known of it.
    pub task: Option<Task>,
    /// If it is async and has not.
    pub pending: Option<PendingCall>,
    /// How far its start and its duration can be trusted.
    pub timing: Timing,
    /// Its times among the other calls, which differ only if it has precise ones and those have not.
    pub stamped: Range<Nanos>,
    is_coarse: bool,
    recording: usize,
    pub(super) sequence: usize,
    /// Whether another window of the log may have it too.
    may_recur: bool,
    /// For a call that was suspended, and so may have had several depths, its stack pointer.
    resumed_sp: Option<u64>,
}

impl SlowCall {
    /// A long call is in each snapshot that was taken meanwhile. Its remembered start may be rounded.
    fn identity(&self) -> Identity {
        if let Some(call) = self.as_async() {
            return Some([self.recording as u64, u64::MAX, call.id, 0]);
        }
        let micros = self.start.0 / 1000;
        self.may_recur.then_some([
            self.thread as u64,
            self.function.0.into(),
            self.depth as u64,
            micros,
        ])
    }

    /// Its number and its links, if it is async.
    pub fn as_async(&self) -> Option<AsyncCall> {
        self.task.map(AsyncCall::from).or(self.pending.map(AsyncCall::from))
    }

    fn of_async(call: AsyncCall, thread: &Thread, sequence: usize) -> SlowCall {
        SlowCall {
            function: call.function,
            thread: thread.index,
            start: call.start,
            duration: call.duration(),
            ending: match call.ended.map(|task| task.outcome) {
                Some(Outcome::Ready) => Ending::Returned,
                Some(Outcome::Dropped) => Ending::Unwound,
                Some(Outcome::Panicked) => Ending::Panicked,
                None => Ending::Open,
            },
            is_inferred: false,
            includes_tail_call: false,
            callers: Vec::new(),
            depth: 0,
            split: Split::all_unknown(call.duration().0),
            faults: None,
            task: call.ended,
            pending: None,
            timing: Timing::Precise,
            stamped: call.start..call.end,
            is_coarse: false,
            recording: thread.recording,
            sequence,
            may_recur: false,
            resumed_sp: None,
        }
    }

    /// The most callers that are named.
    pub const MAX_CALLERS: usize = 16;

    /// Whether `frame`, with `depth` callers, is this call's, or one of its polls.
    pub(super) fn has_frame(&self, frame: &Frame, depth: usize) -> bool {
        if frame.function != self.function {
            return false;
        }
        if let Some(call) = self.as_async() {
            return frame.poll().is_some_and(|poll| poll.task == call.id);
        }
        let is_same_level = self.resumed_sp.map_or(depth == self.depth, |sp| frame.sp == sp);
        is_same_level && start_of(frame) == self.stamped.start
    }

    /// Whether other calls may have the same start, function and depth.
    pub(super) fn may_have_namesakes(&self) -> bool {
        self.is_coarse && self.resumed_sp.is_none()
    }

    /// Whether one of those is this call, by its last slice.
    pub(super) fn ends_with(&self, frame: &Frame, slice: Slice) -> bool {
        slice.end == self.stamped.end
            && frame.precise_start().is_none_or(|start| start == self.start)
    }
}

fn start_of(frame: &Frame) -> Nanos {
    if frame.lacks_start() { frame.start() } else { frame.began() }
}

/// Duration, start, sequence and depth, so that the order does not depend on the workers.
type Key = (Reverse<Nanos>, Nanos, usize, usize);

struct Finder<'a> {
    contents: &'a Contents,
    part: &'a Part,
    /// The number of the only async call that is wanted.
    task: Option<u64>,
    /// Whose calls come now.
    sequence: usize,
    best: Best<Key, SlowCall>,
    /// By sequence, function and start.
    usages: Vec<((usize, FunctionIndex, Nanos), Usage)>,
}

impl Visitor for Finder<'_> {
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let frame = call.frame;
        let function = self.contents.function(frame.function);
        if !self.part.selects(function)
            || !self.part.has_time(call.end.0)
            || frame.poll().is_some()
            || function.is_async()
        {
            return self.open_poll(call);
        }
        // It is the parent's call, and the child has only run inside it.
        if frame.has(Frame::INHERITED) && call.ending == Ending::Open {
            return;
        }
        let depth = call.callers.len();
        let stamped = start_of(frame)..call.end;
        let start = frame.precise_start().unwrap_or(stamped.start);
        let end = frame.precise_times().map_or(stamped.end, |times| times.end);
        let duration = Nanos(end.0.saturating_sub(start.0));
        self.best.offer((Reverse(duration), start, self.sequence, depth), || {
            let nearest = &call.callers[depth.saturating_sub(SlowCall::MAX_CALLERS)..];
            let thread = self.contents.index.thread_of(self.sequence).index;
            let clock = self.contents.coarse_clock_of(thread);
            SlowCall {
                function: frame.function,
                thread,
                timing: if frame.precise_times().is_some() {
                    Timing::Precise
                } else {
                    Timing::by(clock, [start, end])
                },
                stamped,
                is_coarse: clock.is_some(),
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
                pending: None,
                recording: self.contents.index.thread_of(self.sequence).recording,
                sequence: self.sequence,
                may_recur: call.ending == Ending::Open || frame.remembered().is_some(),
                resumed_sp: (frame.is_resumed() || call.is_suspended).then_some(frame.sp),
            }
        });
    }

    fn usage(&mut self, function: FunctionIndex, start: u64, usage: &Usage) {
        if self.part.selects(self.contents.function(function)) {
            self.usages.push(((self.sequence, function, Nanos(start)), *usage));
        }
    }

    fn task(&mut self, task: &Task) {
        if self.wants(&(*task).into()) {
            self.offer_async((*task).into());
        }
    }
}

impl Finder<'_> {
    fn wants(&self, call: &AsyncCall) -> bool {
        self.part.selects(self.contents.function(call.function))
            && self.part.has_time(call.end.0)
            && self.task.is_none_or(|task| task == call.id)
    }

    fn offer_async(&mut self, call: AsyncCall) {
        let thread = self.contents.index.thread_of(self.sequence);
        self.best.offer((Reverse(call.duration()), call.start, self.sequence, 0), || {
            SlowCall::of_async(call, thread, self.sequence)
        });
    }

    /// Takes a call that is still in its first poll, and so is not among the pending ones.
    #[inline]
    fn open_poll(&mut self, call: &Call<'_>) {
        let (frame, thread) = (call.frame, || self.contents.index.thread_of(self.sequence));
        if call.ending == Ending::Open
            && let Some(poll) = frame.poll().filter(|poll| poll.first)
            && !frame.has(Frame::INHERITED)
        {
            let pending = PendingCall {
                id: poll.task,
                root: poll.root,
                parent: None,
                function: frame.function,
                recording: thread().recording,
                pid: thread().pid,
                start: frame.start(),
                began_earlier: frame.is_inferred(),
                waiting_since: None,
                seen: call.end,
                thread: thread().number,
                program: thread().program_number,
            };
            self.offer_pending(pending);
        }
    }

    fn offer_pending(&mut self, pending: PendingCall) {
        let contents = self.contents;
        if self.wants(&pending.into())
            && let Some(thread) = pending::thread_of(contents, &pending)
            && self.part.has_thread(thread)
        {
            // It has no sequence of its own.
            self.best.offer((Reverse(pending.age()), pending.start, usize::MAX, 0), || SlowCall {
                pending: Some(pending),
                is_inferred: pending.began_earlier,
                ..SlowCall::of_async(pending.into(), &contents.threads()[thread], usize::MAX)
            });
        }
    }
}

/// The slowest of the calls that end in `part`, or of those with the number `task`.
pub(crate) fn slowest(
    contents: &Contents,
    part: &Part,
    task: Option<u64>,
    count: usize,
) -> Result<Vec<SlowCall>> {
    contents.need_times()?;
    let new = || Finder {
        contents,
        part,
        task,
        sequence: 0,
        best: Best::each_once(count, SlowCall::identity),
        usages: Vec::new(),
    };
    let chunks = part.chunks(contents);
    let mut all = new();
    let mut usages = FxHashMap::default();
    for finder in contents
        .index
        .replay_each(&chunks, new, |finder, chunk| finder.sequence = chunk.sequence)?
    {
        all.best.absorb(finder.best);
        usages.extend(finder.usages);
    }
    for call in pending::of_all_logs(contents) {
        all.offer_pending(call);
    }
    let mut calls: Vec<SlowCall> = all.best.finish().collect();
    for call in &mut calls {
        if call.as_async().is_some() {
            if contents.function(call.function).is_coarse() {
                call.timing = Timing::by(
                    contents.coarse_clock_of(call.thread),
                    [call.stamped.start, call.stamped.end],
                );
            }
            continue;
        }
        let schedule = &contents.schedules[call.thread];
        let schedule = if call.timing == Timing::Precise { schedule } else { schedule.stamped() };
        call.split = schedule.split(call.start.0..call.start.0 + call.duration.0);
        if let Some(usage) = usages.get(&(call.sequence, call.function, call.start)) {
            call.split = Split([usage.blocked, usage.preempted, usage.unknown].map(Into::into))
                .at_most(call.duration.0);
            call.faults =
                Some(Faults { minor: usage.minor_faults.get(), major: usage.major_faults.get() });
        }
    }
    Ok(calls)
}
