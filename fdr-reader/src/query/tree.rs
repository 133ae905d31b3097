//! The call tree: time and calls for each distinct stack, summed over threads.

use std::cmp::Reverse;

use fdr_core::Nanos;

use super::branches::{self, Branch, Branches, TOP};
use super::filter::FunctionFilter;
use super::part::Part;
use crate::error::Result;
use crate::model::{Caveat, CaveatKind, FunctionIndex, Split, Time, WaitKind};
use crate::open::Contents;
use crate::stack::Waits;
use crate::text;

/// Time and calls for each distinct stack.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CallTree {
    /// Depth first: each node is followed by its descendants, and siblings go by falling total.
    pub nodes: Vec<Node>,
    /// Whether calls beyond [`CallTree::MAX_DEPTH`] or [`CallTree::MAX_NODES`] were folded into
    /// their callers' self time.
    pub is_folded: bool,
    /// How many.
    pub merged_calls: u64,
    /// The time that is left out, since the log does not say whether it is of the kind that is weighed.
    pub unknown: Nanos,
}

/// One distinct stack. Its times are those that [`Options::time`](crate::Options::time) weighs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// Its innermost function.
    pub function: FunctionIndex,
    /// The place of its caller's node.
    pub parent: Option<usize>,
    /// How many callers it has.
    pub depth: usize,
    /// The calls with this stack whose entry is in the log.
    pub calls: u64,
    /// The frames with this stack whose entry is not.
    pub inferred_calls: u64,
    /// The calls that [include a tail call](crate::Frame::includes_tail_call), and so make its times upper bounds.
    pub calls_with_tail: u64,
    /// Its time, callees included.
    pub total: Nanos,
    /// Its time outside the nodes under it.
    pub self_time: Nanos,
    /// The waits within its wall time, callees included.
    pub split: Split,
}

impl CallTree {
    /// The most frames in a stack.
    pub const MAX_DEPTH: usize = branches::MAX_DEPTH;
    /// The most distinct stacks that one core gathers.
    pub const MAX_NODES: usize = 1 << 20;

    /// The time in outermost calls, which is also the sum of all self times.
    pub fn total(&self) -> Nanos {
        let roots = self.nodes.iter().filter(|node| node.depth == 0);
        Nanos(roots.map(|node| node.total.0).fold(0, u64::saturating_add))
    }

    /// A sentence for the user of a format that cannot mark a time, if any is an upper bound.
    pub(crate) fn tail_caveat(&self) -> Option<Caveat> {
        let calls = self.nodes.iter().map(|node| node.calls_with_tail).fold(0, u64::saturating_add);
        let message = format!(
            "{} ended in a tail call of unrecorded code, and may have some time of their callers; `fdr report` marks them",
            text::count(calls, "call")
        );
        (calls > 0).then(|| Caveat::new(CaveatKind::Filtered, message))
    }

    /// A sentence for the user, if calls were folded or time is left out.
    pub fn caveat(&self) -> Option<Caveat> {
        let mut parts = Vec::new();
        if self.is_folded {
            parts.push(format!(
                "{} beyond {} frames or the limit of distinct stacks are folded into the self time of their callers",
                text::count(self.merged_calls, "call"),
                Self::MAX_DEPTH,
            ));
        }
        if self.unknown > Nanos(0) {
            parts.push(format!(
                "{} are left out, since the log lacks their waits",
                text::duration(self.unknown)
            ));
        }
        (!parts.is_empty()).then(|| Caveat::new(CaveatKind::Filtered, parts.join(", and ")))
    }
}

/// Orders the branches, weighed by `time`. Unless they have `waits`, their splits are unknown.
pub(super) fn finish(builder: Branches, time: Time, has_waits: bool) -> CallTree {
    let branches = &builder.all;
    let split_of = |own: &Branch| {
        if has_waits { own.split.at_most(own.own) } else { Split::all_unknown(own.own) }
    };
    let own: Vec<u64> =
        branches.iter().map(|one| split_of(one).weigh(time, Nanos(one.own)).0).collect();
    let mut totals = own.clone();
    let mut splits: Vec<Split> = branches.iter().map(split_of).collect();
    for (index, branch) in branches.iter().enumerate().skip(1).rev() {
        let (parent, split) = (branch.parent as usize, splits[index]);
        totals[parent] = totals[parent].saturating_add(totals[index]);
        splits[parent] += split;
    }
    // Siblings come together, and in reverse, since they go on a stack.
    let mut order: Vec<usize> =
        (1..branches.len()).filter(|&index| time == Time::Wall || totals[index] > 0).collect();
    order.sort_unstable_by_key(|&index| {
        (branches[index].parent, totals[index], Reverse(branches[index].function))
    });
    let children = |parent: u32| {
        let first = order.partition_point(|&index| branches[index].parent < parent);
        order[first..].iter().take_while(move |&&index| branches[index].parent == parent)
    };
    let mut nodes = Vec::with_capacity(order.len());
    let mut pending: Vec<_> = children(TOP).map(|&index| (index, None, 0)).collect();
    while let Some((index, parent, depth)) = pending.pop() {
        for &child in children(index as u32) {
            pending.push((child, Some(nodes.len()), depth + 1));
        }
        let branch = branches[index];
        nodes.push(Node {
            function: branch.function,
            parent,
            depth,
            calls: branch.calls,
            inferred_calls: branch.inferred,
            calls_with_tail: branch.jumped,
            total: Nanos(totals[index]),
            self_time: Nanos(own[index]),
            split: splits[index],
        });
    }
    let unknown =
        if time == Time::Wall { Nanos(0) } else { splits[TOP as usize].of(WaitKind::Unknown) };
    CallTree {
        nodes,
        is_folded: builder.merged_calls > 0,
        merged_calls: builder.merged_calls,
        unknown,
    }
}

pub(crate) fn call_tree(contents: &Contents) -> Result<CallTree> {
    contents.need_times()?;
    contents.need_waits()?;
    let workers = contents.index.replay_all_with(
        || Waits::new(FunctionFilter::new(contents, Branches::new(CallTree::MAX_NODES))),
        |worker, chunk| worker.follow(contents.waits_of(chunk.sequence)),
    )?;
    let merged = workers.into_iter().map(|worker| worker.visitor.visitor).reduce(Branches::absorb);
    Ok(merged
        .map(|all| finish(all, contents.options.time, contents.has_waits()))
        .unwrap_or_default())
}

/// That of a part, whatever functions are selected.
pub(crate) fn of_part(contents: &Contents, part: &Part) -> Result<CallTree> {
    let workers = part.replay(contents, || Branches::new(CallTree::MAX_NODES), |_, _| {})?;
    let merged = workers.into_iter().reduce(Branches::absorb);
    Ok(merged.map(|all| finish(all, Time::Wall, false)).unwrap_or_default())
}
