//! Gathers, from all threads of its process, the polls of one async call and the async calls around it.

use std::cmp::Reverse;
use std::ops::Range;

use fdr_core::Nanos;

use super::best::Best;
use super::clipped::Clipped;
use super::pending;
use super::tree::CallTree;
use crate::error::Result;
use crate::format::Scratch;
use crate::model::{AsyncCall, Frame, FunctionIndex, Schedule, Slice, Task};
use crate::open::Contents;
use crate::stack::Visitor;

/// The most other calls that are kept. The longest stay.
const MOST_CALLS: usize = 1 << 18;
/// A call of another task is kept if it took this part of the call's time.
const LEAST_SHARE: u64 = 100;
/// Calls that end this soon after it are seen too.
pub(super) const AFTERMATH: u64 = 1_000_000;

/// What the log has of an async call.
pub(super) struct Polled {
    /// Its polls, each with its thread's place, in order of their starts.
    pub polls: Vec<(usize, Range<u64>)>,
    /// Whether the first of them is among those.
    pub has_first: bool,
    /// The frames under that, outermost first.
    pub callers: Vec<FunctionIndex>,
    /// The calls in its polls, from its own function inwards.
    pub tree: CallTree,
    /// The other calls of its task, and the longer ones of other tasks, that were open during it.
    pub others: Vec<AsyncCall>,
}

impl Polled {
    /// The time in its polls.
    pub fn busy(&self) -> Nanos {
        Nanos(
            self.polls
                .iter()
                .map(|(_, times)| times.end - times.start)
                .fold(0, u64::saturating_add),
        )
    }
}

struct Gatherer<'a> {
    target: AsyncCall,
    thread: usize,
    /// The depth of the target's poll, while one is open.
    depth: Option<usize>,
    clipped: Clipped<'a>,
    polls: Vec<(usize, Range<u64>)>,
    callers: Option<Vec<FunctionIndex>>,
    others: Best<(Reverse<Nanos>, u64), AsyncCall>,
}

impl Gatherer<'_> {
    fn offer(&mut self, call: AsyncCall) {
        let target = &self.target;
        let matters =
            call.root == target.root || call.duration().0 >= target.duration().0 / LEAST_SHARE;
        if matters && call.id != target.id && call.start <= target.end && call.end >= target.start {
            self.others.offer((Reverse(call.duration()), call.id), || call);
        }
    }
}

impl Visitor for Gatherer<'_> {
    fn push(&mut self, stack: &[Frame]) {
        if let (None, [callers @ .., frame]) = (self.depth, stack)
            && let Some(poll) = frame.poll().filter(|poll| poll.task == self.target.id)
        {
            self.depth = Some(callers.len());
            if poll.first && self.callers.is_none() && !frame.is_inferred() {
                self.callers = Some(callers.iter().map(Frame::function).collect());
            }
        }
        if let Some(own) = self.depth.and_then(|depth| stack.get(depth..)) {
            self.clipped.push(own);
        }
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        let Some(own) = self.depth.and_then(|depth| stack.get(depth..)) else { return };
        self.clipped.pop(own, slice);
        if own.len() == 1 {
            self.depth = None;
            let poll = own[0].precise_times().unwrap_or(slice.start..slice.end);
            let times = poll.start.max(self.target.start).0..poll.end.min(self.target.end).0;
            if times.start <= times.end {
                self.polls.push((self.thread, times));
            }
        }
    }

    fn release(&mut self, stack: &[Frame]) {
        if let Some(own) = self.depth.take().and_then(|depth| stack.get(depth..)) {
            self.clipped.release(own);
        }
    }

    fn task(&mut self, task: &Task) {
        self.offer((*task).into());
    }
}

pub(super) fn gather(
    contents: &Contents,
    target: AsyncCall,
    process: (usize, u32, u32),
) -> Result<Polled> {
    let (index, unknown) = (&contents.index, Schedule::default());
    let mut gatherer = Gatherer {
        target,
        thread: 0,
        depth: None,
        clipped: Clipped::new(target.start.0..target.end.0, &unknown),
        polls: Vec::new(),
        callers: None,
        others: Best::each_once(MOST_CALLS, |call| Some([call.id, 0, 0, 0])),
    };
    let mut scratch = Scratch::default();
    for thread in contents.threads().iter().filter(|thread| thread.process() == process) {
        gatherer.thread = thread.index;
        gatherer.clipped.schedule = contents.schedules[thread.index].stamped();
        for sequence in index.threads.sequences_of(thread) {
            let chunks = index
                .chunks_during(sequence, target.start.0..=target.end.0.saturating_add(AFTERMATH));
            index.replay(chunks, &mut scratch, &mut gatherer)?;
        }
    }
    for call in pending::of_all_logs(contents).into_iter().filter(|call| call.process() == process)
    {
        gatherer.offer(call.into());
    }
    let Gatherer { mut polls, callers, clipped, others, .. } = gatherer;
    polls.sort_by_key(|(_, times)| times.start);
    Ok(Polled {
        polls,
        has_first: callers.is_some(),
        callers: callers.unwrap_or_default(),
        tree: clipped.finish(),
        others: others.finish().collect(),
    })
}
