//! Why a call was slow: where it ran, was blocked and was preempted, and what other threads did meanwhile.

use std::cmp::Reverse;
use std::ops::Range;

use fdr_core::Nanos;

use super::branches::Branches;
use super::slowest::SlowCall;
use super::tree::{self, CallTree, Node};
use crate::error::Result;
use crate::format::Scratch;
use crate::model::{Frame, FunctionIndex, Schedule, Slice, Split, Time, Wait, WaitKind};
use crate::open::Contents;
use crate::stack::Visitor;

/// A cause or a wait of less than this share of the call is not worth a line.
const LEAST_SHARE: u64 = 10;
/// Nor is a wait that is shorter than this.
const LEAST_WAIT: u64 = 1_000_000;
/// The threads that are looked into.
const MOST_THREADS: usize = 64;

/// Where a call's time went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// Each kind of time that is a tenth of the call or more, the longest first.
    pub causes: Vec<Cause>,
    /// Its longest time blocked, if that is long.
    pub wait: Option<Wait>,
    /// What the other threads of its process were in during that, those that ran last before its end first.
    pub meanwhile: Vec<Meanwhile>,
}

/// One kind of time in a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cause {
    /// Nothing for the time on a core.
    pub kind: Option<WaitKind>,
    /// How much of it the call has.
    pub time: Nanos,
    /// The deepest stack that has half of the time in its records, from the call's own function inwards.
    pub stack: Vec<FunctionIndex>,
    /// How much that has.
    pub time_there: Nanos,
}

/// Another thread, during a wait.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Meanwhile {
    /// Its place in [`Log::threads`](crate::Log::threads).
    pub thread: usize,
    /// The deepest stack that it had for half of the time in its records, outermost first.
    pub stack: Vec<FunctionIndex>,
    /// For how long.
    pub time_there: Nanos,
    /// Its own waits within that.
    pub split: Split,
}

/// Sums up, by stack, the part of a thread's calls that lies in some times.
struct Clipped<'a> {
    branches: Branches,
    times: Range<u64>,
    schedule: &'a Schedule,
    /// The time before this has gone to a stack.
    last: u64,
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

/// The tree of a thread's calls during `times`.
fn tree_during(contents: &Contents, thread: usize, times: &Range<u64>) -> Result<CallTree> {
    let (index, schedule) = (&contents.index, &contents.schedules[thread]);
    let mut clipped = Clipped {
        branches: Branches::new(CallTree::MAX_NODES),
        times: times.clone(),
        schedule,
        last: 0,
    };
    for sequence in index.threads.sequences_of(&contents.threads()[thread]) {
        let chunks = index.chunks_during(sequence, times.start..=times.end);
        index.replay(chunks, &mut Scratch::default(), &mut clipped)?;
    }
    Ok(tree::finish(clipped.branches, Time::Wall, true))
}

/// The stack of the deepest node that has half of all the `weight`, and that node.
fn heaviest(tree: &CallTree, weight: impl Fn(&Node) -> u64) -> Option<(Vec<FunctionIndex>, &Node)> {
    let roots = tree.nodes.iter().filter(|node| node.depth == 0);
    let half = roots.clone().map(&weight).fold(0, u64::saturating_add) / 2;
    let heavy = tree.nodes.iter().filter(|node| weight(node) > half).max_by_key(|node| node.depth);
    let node =
        heavy.or_else(|| roots.max_by_key(|node| weight(node))).filter(|node| weight(node) > 0)?;
    let callers = std::iter::successors(Some(node), |node| tree.nodes.get(node.parent?));
    let mut stack: Vec<_> = callers.map(|node| node.function).collect();
    stack.reverse();
    Some((stack, node))
}

fn part(kind: Option<WaitKind>, split: Split, whole: Nanos) -> Nanos {
    kind.map_or(split.weigh(Time::Cpu, whole), |kind| split.of(kind))
}

fn causes(call: &SlowCall, tree: &CallTree) -> Vec<Cause> {
    let mut causes = Vec::new();
    for kind in [None, Some(WaitKind::Blocked), Some(WaitKind::Preempted), Some(WaitKind::Unknown)]
    {
        let time = part(kind, call.split, call.duration);
        if time == Nanos(0) || time.0 < call.duration.0 / LEAST_SHARE {
            continue;
        }
        // The kernel's counts for a call do not say where its time went, unless nearly all is of one kind.
        let is_nearly_all = time.0 >= call.duration.0 - call.duration.0 / LEAST_SHARE;
        let weight = |node: &Node| match call.faults {
            Some(_) if is_nearly_all => node.total.0.saturating_sub(call.duration.0 - time.0),
            Some(_) => 0,
            None => part(kind, node.split, node.total).0,
        };
        let (mut stack, time_there) = heaviest(tree, weight)
            .map(|(stack, node)| (stack, Nanos(weight(node))))
            .unwrap_or_default();
        stack.drain(..call.depth.min(stack.len()));
        causes.push(Cause { kind, time, stack, time_there });
    }
    causes.sort_by_key(|cause| Reverse(cause.time));
    causes
}

fn meanwhile(contents: &Contents, waiter: usize, times: &Range<u64>) -> Result<Vec<Meanwhile>> {
    let process = contents.threads()[waiter].process();
    let others =
        contents.threads().iter().filter(|one| one.index != waiter && one.process() == process);
    let was_there =
        others.filter(|one| one.start.0 < times.end && !(one.has_ended && one.end.0 < times.start));
    let mut threads: Vec<usize> = was_there.map(|thread| thread.index).collect();
    // Whoever ends a wait runs just before its end.
    threads.sort_by_cached_key(|&thread| {
        let last =
            contents.schedules[thread].during(times).last().filter(|wait| wait.end.0 >= times.end);
        Reverse(last.map_or(times.end, |wait| wait.start.0))
    });
    let mut all = Vec::new();
    for thread in threads.into_iter().take(MOST_THREADS) {
        if let Some((stack, node)) =
            heaviest(&tree_during(contents, thread, times)?, |node| node.total.0)
        {
            all.push(Meanwhile { thread, stack, time_there: node.total, split: node.split });
        }
    }
    Ok(all)
}

pub(crate) fn explain(contents: &Contents, call: &SlowCall) -> Result<Explanation> {
    if call.task.is_some() {
        return Ok(Explanation::default());
    }
    let times = call.start.0..call.start.0 + call.duration.0;
    let causes = causes(call, &tree_during(contents, call.thread, &times)?);
    let cut = |wait: &Wait| Wait {
        start: wait.start.max(call.start),
        end: wait.end.min(Nanos(times.end)),
        ..*wait
    };
    let blocked = contents.schedules[call.thread]
        .during(&times)
        .iter()
        .filter(|wait| wait.kind == WaitKind::Blocked);
    let length = |wait: &Wait| wait.end.0 - wait.start.0;
    let least = LEAST_WAIT.max(call.duration.0 / LEAST_SHARE);
    let wait = blocked.map(cut).max_by_key(length).filter(|wait| length(wait) >= least);
    let meanwhile = wait.map_or(Ok(Vec::new()), |wait| {
        meanwhile(contents, call.thread, &(wait.start.0..wait.end.0))
    })?;
    Ok(Explanation { causes, wait, meanwhile })
}
