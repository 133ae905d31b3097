//! Why a call was slow: where it ran, was blocked and was preempted, and what other threads did meanwhile.

use std::cmp::Reverse;
use std::ops::Range;

use fdr_core::Nanos;

use super::awaits::{self, Awaits};
use super::clipped::Clipped;
use super::polls;
use super::slowest::SlowCall;
use super::tree::{CallTree, Node};
use crate::error::Result;
use crate::format::Scratch;
use crate::model::{FunctionIndex, ObjectKind, Split, Time, Wait, WaitKind};
use crate::open::Contents;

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
    /// The waits of the threads that ran it. For an async call, within its polls that are in the log.
    pub split: Split,
    /// For an async call, what it did between its polls.
    pub awaits: Option<Awaits>,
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

/// The tree of a thread's calls during `times`.
fn tree_during(contents: &Contents, thread: usize, times: &Range<u64>) -> Result<CallTree> {
    let (index, schedule) = (&contents.index, contents.schedules[thread].stamped());
    let mut clipped = Clipped::new(times.clone(), schedule);
    for sequence in index.threads.sequences_of(&contents.threads()[thread]) {
        let chunks = index.chunks_during(sequence, times.start..=times.end);
        index.replay(chunks, &mut Scratch::default(), &mut clipped)?;
    }
    Ok(clipped.finish())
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

/// `split` has the waits within `running`, the call's time on a stack.
fn causes(call: &SlowCall, tree: &CallTree, split: Split, running: Nanos) -> Vec<Cause> {
    let mut causes = Vec::new();
    for kind in [None, Some(WaitKind::Blocked), Some(WaitKind::Preempted), Some(WaitKind::Unknown)]
    {
        let time = part(kind, split, running);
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

/// The longest time for which a thread was blocked in these stays on its stack, with that thread.
fn longest_wait(contents: &Contents, stays: &[(usize, Range<u64>)]) -> Option<(usize, Wait)> {
    let blocked = stays.iter().flat_map(|(thread, times)| {
        let cut = |wait: &Wait| Wait {
            start: wait.start.max(Nanos(times.start)),
            end: wait.end.min(Nanos(times.end)),
            ..*wait
        };
        let waits = contents.schedules[*thread].during(times).iter();
        waits.filter(|wait| wait.kind == WaitKind::Blocked).map(move |wait| (*thread, cut(wait)))
    });
    blocked.max_by_key(|(_, wait)| wait.end.0 - wait.start.0)
}

pub(crate) fn explain(contents: &Contents, call: &SlowCall) -> Result<Explanation> {
    let mut explanation = Explanation::default();
    let (tree, stays, running) = if let Some(own) = call.as_async() {
        let polled = polls::gather(contents, own, contents.threads()[call.thread].process())?;
        let is_span =
            |function: FunctionIndex| contents.function(function).object.kind == ObjectKind::Spans;
        explanation.awaits = Some(awaits::explain(call, own, &polled, is_span));
        for (thread, times) in &polled.polls {
            explanation.split += contents.schedules[*thread].stamped().split(times.clone());
        }
        let busy = polled.busy();
        (polled.tree, polled.polls, busy)
    } else {
        let times = call.start.0..call.start.0 + call.duration.0;
        explanation.split = call.split;
        let stamped = call.stamped.start.0..call.stamped.end.0;
        (tree_during(contents, call.thread, &stamped)?, vec![(call.thread, times)], call.duration)
    };
    explanation.causes = causes(call, &tree, explanation.split, running);
    if let Some(clock) = contents.coarse_clock_of(call.thread) {
        for cause in &mut explanation.causes {
            cause.time_there = cause.time_there.min(cause.time);
            // A tick or two could have come anywhere.
            if clock.is_too_short(cause.time_there) {
                (cause.stack, cause.time_there) = Default::default();
            }
        }
    }
    let least = LEAST_WAIT.max(call.duration.0 / LEAST_SHARE);
    if let Some((thread, wait)) = longest_wait(contents, &stays)
        && wait.end.0 - wait.start.0 >= least
    {
        explanation.wait = Some(wait);
        explanation.meanwhile = meanwhile(contents, thread, &(wait.start.0..wait.end.0))?;
    }
    Ok(explanation)
}
