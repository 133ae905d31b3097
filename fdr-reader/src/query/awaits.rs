//! What an async call waited in between its polls: the innermost recorded calls that were pending then.
//!
//! Calls that one call awaits at once may each have the same time. None has any twice.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use fdr_core::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::polls::{AFTERMATH, Polled};
use super::slowest::SlowCall;
use super::times::Times;
use crate::model::{AsyncCall, FunctionIndex};

/// A place with less than this part of the call's time is not worth a line, unless it has the most.
const LEAST_SHARE: u64 = 10;
/// The most places, gaps and spawned calls that are given.
const MOST_PLACES: usize = 8;
const MOST_GAPS: usize = 64;
/// Chains are followed this far.
const MOST_DEPTH: usize = 256;
/// If more tasks than this end a call with a wait, it is unlikely that any has ended the wait.
const MOST_BYSTANDERS: usize = 3;

/// What an async call did between its polls.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Awaits {
    /// Whether all its polls are in the log. Otherwise the times of its places are lower bounds.
    pub is_whole: bool,
    /// Whether it is a pending span that may be done, and that only a span that it spawned keeps from being closed.
    pub may_be_held_open: bool,
    /// The frames under its first poll, outermost first.
    pub callers: Vec<FunctionIndex>,
    /// Where it waited, the longest first.
    pub places: Vec<AwaitPlace>,
    /// Its longest times between two polls, in order of time.
    pub gaps: Vec<Gap>,
    /// The longest calls that it or its callees have spawned.
    pub spawned: Vec<Related>,
    /// Calls of other tasks that took most of its longest gap and ended with it, as the holder of a lock would.
    pub ended_with_wait: Vec<Related>,
}

/// Where a call waited.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AwaitPlace {
    /// From the call's own function to the innermost recorded one that was pending.
    pub stack: Vec<FunctionIndex>,
    /// For how long.
    pub time: Nanos,
    /// How many calls of that function there were.
    pub calls: u64,
}

/// A time between two polls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gap {
    /// When it began.
    pub start: Nanos,
    /// How long it took.
    pub duration: Nanos,
    /// As in an [`AwaitPlace`]. Of calls that were pending at once, it has the one that ended first.
    pub stack: Vec<FunctionIndex>,
}

/// A call of another task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Related {
    /// Which.
    pub call: AsyncCall,
    /// From its function to the innermost that was pending for most of its time.
    pub stack: Vec<FunctionIndex>,
}

fn span(call: &AsyncCall) -> Range<u64> {
    call.start.0..call.end.0
}

/// The calls that each call awaits, by its number.
struct Family<'a>(FxHashMap<u64, Vec<&'a AsyncCall>>);

impl<'a> Family<'a> {
    fn of(calls: &'a [AsyncCall]) -> Self {
        let mut callees = FxHashMap::<_, Vec<_>>::default();
        for call in calls {
            if let Some(parent) = call.awaited_by() {
                callees.entry(parent).or_default().push(call);
            }
        }
        Family(callees)
    }

    fn callees(&self, call: &AsyncCall) -> &[&'a AsyncCall] {
        self.0.get(&call.id).map_or(&[], Vec::as_slice)
    }

    /// The functions from a call inwards, as far as `next` chooses one of each call's callees.
    fn chain(
        &self,
        call: &'a AsyncCall,
        next: impl Fn(&[&'a AsyncCall]) -> Option<&'a AsyncCall>,
    ) -> Vec<FunctionIndex> {
        let calls = std::iter::successors(Some(call), |call| next(self.callees(call)));
        calls.take(MOST_DEPTH).map(|call| call.function).collect()
    }

    fn related(&self, call: &'a AsyncCall) -> Related {
        let has_most = |callee: &&AsyncCall| callee.duration().0 > call.duration().0 / 2;
        let longest = |callees: &[&'a AsyncCall]| {
            callees.iter().copied().max_by_key(|one| one.duration()).filter(has_most)
        };
        Related { call: *call, stack: self.chain(call, longest) }
    }

    /// Each chain of functions under `target`, with the part of `waiting` for which it was the innermost. Also the numbers
    /// of the calls in them.
    fn places(&self, target: &'a AsyncCall, waiting: &Times) -> (Vec<AwaitPlace>, FxHashSet<u64>) {
        let (mut places, mut seen) = (Vec::new(), FxHashSet::from_iter([target.id]));
        let mut todo = vec![(vec![target.function], vec![(target, span(target))])];
        while let Some((stack, calls)) = todo.pop() {
            let mut by_function = BTreeMap::<_, Vec<_>>::new();
            for (call, times) in &calls {
                for &callee in self.callees(call) {
                    if stack.len() < MOST_DEPTH && seen.insert(callee.id) {
                        let inside = callee.start.0.max(times.start)..callee.end.0.min(times.end);
                        by_function.entry(callee.function).or_default().push((callee, inside));
                    }
                }
            }
            let own = calls.iter().map(|(_, times)| times.clone()).collect();
            let in_callees =
                by_function.values().flatten().map(|(_, times)| times.clone()).collect();
            let time = Nanos(waiting.shared_with(&own) - waiting.shared_with(&in_callees));
            for (function, callees) in by_function {
                todo.push(([&stack[..], &[function]].concat(), callees));
            }
            places.push(AwaitPlace { stack, time, calls: calls.len() as u64 });
        }
        (places, seen)
    }

    fn gap(&self, target: &'a AsyncCall, times: &Range<u64>) -> Gap {
        let middle = times.start.midpoint(times.end);
        let first_to_end = |callees: &[&'a AsyncCall]| {
            callees
                .iter()
                .copied()
                .filter(|callee| span(callee).contains(&middle))
                .min_by_key(|callee| callee.end)
        };
        Gap {
            start: Nanos(times.start),
            duration: Nanos(times.end - times.start),
            stack: self.chain(target, first_to_end),
        }
    }

    /// For each other task that has one, the outermost call that took most of `gap` and ended with it.
    fn ended_with(
        &self,
        gap: &Range<u64>,
        target: &AsyncCall,
        others: &'a [AsyncCall],
    ) -> Vec<Related> {
        let length = gap.end - gap.start;
        let slack = AFTERMATH.min(length / 50);
        let mut by_root = BTreeMap::<u64, &AsyncCall>::new();
        for call in others.iter().filter(|call| call.root != target.root && call.ended.is_some()) {
            // One that began later and ended later has rather been waiting for this one.
            let is_ahead = call.start.0 <= gap.start || call.end.0 <= gap.end;
            if is_ahead
                && call.end.0.abs_diff(gap.end) <= slack
                && call.start.0 <= gap.end - length / 2
            {
                let outermost = by_root.entry(call.root).or_insert(call);
                if call.start < outermost.start {
                    *outermost = call;
                }
            }
        }
        if by_root.len() > MOST_BYSTANDERS {
            return Vec::new();
        }
        by_root.into_values().map(|call| self.related(call)).collect()
    }
}

/// The times at which a call is known to have been between two polls, and how much of them it may have been busy all the
/// same. Nothing for the latter if every poll is in the log.
fn waiting(call: &SlowCall, target: &AsyncCall, polled: &Polled) -> (Times, Option<u64>) {
    let polls = Times::from_iter(polled.polls.iter().map(|(_, times)| times.clone()));
    match (call.task, call.pending) {
        (Some(task), _) if !polled.has_first || (polled.polls.len() as u64) < task.polls => {
            (polls.gaps(span(target)), Some(task.busy.0.saturating_sub(polled.busy().0)))
        }
        (_, Some(pending)) if !polled.has_first => {
            let last = pending.waiting_since.unwrap_or(target.end).0;
            let known = polls.ranges().first().map_or(last, |first| first.start);
            (polls.gaps(known..target.end.0), Some(0))
        }
        _ => (polls.gaps(span(target)), None),
    }
}

pub(super) fn explain(
    call: &SlowCall,
    target: AsyncCall,
    polled: &Polled,
    is_span: impl Fn(FunctionIndex) -> bool,
) -> Awaits {
    let family = Family::of(&polled.others);
    let (waiting, unseen_busy) = waiting(call, &target, polled);
    let least = target.duration().0 / LEAST_SHARE;

    let (mut places, numbers) = family.places(&target, &waiting);
    for place in &mut places {
        place.time.0 = place.time.0.saturating_sub(unseen_busy.unwrap_or(0));
    }
    places.sort_by_key(|place| Reverse(place.time));
    let is_spread = places.iter().map(|place| place.time.0).fold(0, u64::saturating_add) > least;
    let large = places.partition_point(|place| place.time.0 > least);
    places.truncate(large.max(is_spread.into()).min(MOST_PLACES));

    let mut gaps: Vec<_> = waiting.ranges().iter().collect();
    // What lies before the first poll in the log may have polls of its own.
    gaps.retain(|gap| unseen_busy.is_none() || gap.start > target.start.0);
    gaps.sort_by_key(|gap| Reverse(gap.end - gap.start));
    gaps.truncate(MOST_GAPS);
    let longest = gaps.first().filter(|gap| gap.end - gap.start > least && gap.end < target.end.0);
    let mut ended_with_wait =
        longest.map_or(Vec::new(), |gap| family.ended_with(gap, &target, &polled.others));
    gaps.sort_by_key(|gap| gap.start);

    let is_spawned =
        |other: &&AsyncCall| other.spawned_by().is_some_and(|parent| numbers.contains(&parent));
    let spawned: Vec<_> = polled
        .others
        .iter()
        .filter(is_spawned)
        .take(MOST_PLACES)
        .map(|one| family.related(one))
        .collect();
    ended_with_wait.retain(|other| spawned.iter().all(|own| own.call.root != other.call.root));
    let is_open_span = |one: &AsyncCall| one.ended.is_none() && is_span(one.function);
    Awaits {
        is_whole: unseen_busy.is_none(),
        may_be_held_open: is_open_span(&target)
            && spawned.iter().any(|one| is_open_span(&one.call)),
        callers: polled.callers.clone(),
        places,
        gaps: gaps.into_iter().map(|gap| family.gap(&target, gap)).collect(),
        spawned,
        ended_with_wait,
    }
}
