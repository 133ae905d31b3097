//! The call tree: time and calls for each distinct stack, summed over threads.

use std::cmp::Reverse;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use super::filter::FunctionFilter;
use crate::error::Result;
use crate::model::{Caveat, CaveatKind, Frame, FunctionIndex, Slice};
use crate::open::Contents;
use crate::stack::Visitor;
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
}

/// One distinct stack.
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
    /// Its time, callees included.
    pub total: Nanos,
    /// Its time outside the nodes under it.
    pub self_time: Nanos,
}

impl CallTree {
    /// The most frames in a stack.
    pub const MAX_DEPTH: usize = 512;
    /// The most distinct stacks that one core gathers.
    pub const MAX_NODES: usize = 1 << 20;

    /// The time in outermost calls, which is also the sum of all self times.
    pub fn total(&self) -> Nanos {
        let roots = self.nodes.iter().filter(|node| node.depth == 0);
        Nanos(roots.map(|node| node.total.0).fold(0, u64::saturating_add))
    }

    /// A sentence for the user, if calls were folded.
    pub fn caveat(&self) -> Option<Caveat> {
        if !self.is_folded {
            return None;
        }
        let message = format!(
            "calls beyond {} frames or {} distinct stacks are folded into the self time of their \
             callers",
            Self::MAX_DEPTH,
            text::number(Self::MAX_NODES as u64),
        );
        Some(Caveat::new(CaveatKind::Filtered, message))
    }
}

/// The node above all roots.
const TOP: u32 = 0;

#[derive(Clone, Copy)]
struct Branch {
    parent: u32,
    function: FunctionIndex,
    calls: u64,
    inferred: u64,
    own: u64,
}

/// A tree in the making. A parent always comes before its children.
struct Builder {
    branches: Vec<Branch>,
    /// By parent, in the high half, and function.
    children: FxHashMap<u64, u32>,
    /// The node of the top frame, or of the last frame that has one.
    current: u32,
    /// The frames on the stack that have no node.
    beyond: usize,
    is_folded: bool,
}

impl Builder {
    fn new() -> Self {
        let top = Branch { parent: TOP, function: FunctionIndex(0), calls: 0, inferred: 0, own: 0 };
        let children = FxHashMap::default();
        Builder { branches: vec![top], children, current: TOP, beyond: 0, is_folded: false }
    }

    #[inline]
    fn child(&mut self, parent: u32, function: FunctionIndex, may_add: bool) -> Option<u32> {
        let key = u64::from(parent) << 32 | u64::from(function.0);
        if let Some(&child) = self.children.get(&key) {
            return Some(child);
        }
        if !may_add {
            return None;
        }
        let child = self.branches.len() as u32;
        self.branches.push(Branch { parent, function, calls: 0, inferred: 0, own: 0 });
        self.children.insert(key, child);
        Some(child)
    }

    /// Goes to the node of a frame with `depth` callers, if it can have one.
    #[inline]
    fn descend(&mut self, frame: &Frame, depth: usize) -> Option<&mut Branch> {
        let has_room = self.branches.len() <= CallTree::MAX_NODES || depth == 0;
        if self.beyond == 0
            && depth < CallTree::MAX_DEPTH
            && let Some(child) = self.child(self.current, frame.function, has_room)
        {
            self.current = child;
            return self.branches.get_mut(child as usize);
        }
        self.beyond += 1;
        self.is_folded = true;
        None
    }

    fn absorb(mut self, other: Builder) -> Self {
        // Our node for each of the other's.
        let mut own = vec![TOP];
        for from in &other.branches[1..] {
            let node = self.child(own[from.parent as usize], from.function, true).unwrap_or(TOP);
            let to = &mut self.branches[node as usize];
            to.calls += from.calls;
            to.inferred += from.inferred;
            to.own = to.own.saturating_add(from.own);
            own.push(node);
        }
        self.is_folded |= other.is_folded;
        self
    }

    fn finish(self) -> CallTree {
        let branches = &self.branches;
        let mut totals: Vec<u64> = branches.iter().map(|branch| branch.own).collect();
        for (index, branch) in branches.iter().enumerate().skip(1).rev() {
            let parent = branch.parent as usize;
            totals[parent] = totals[parent].saturating_add(totals[index]);
        }
        // Siblings come together, and in reverse, since they go on a stack.
        let mut order: Vec<usize> = (1..branches.len()).collect();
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
                total: Nanos(totals[index]),
                self_time: Nanos(branch.own),
            });
        }
        CallTree { nodes, is_folded: self.is_folded }
    }
}

impl Visitor for Builder {
    fn restore(&mut self, stack: &[Frame]) {
        for (depth, frame) in stack.iter().enumerate() {
            self.descend(frame, depth);
        }
    }

    fn release(&mut self, _: &[Frame]) {
        self.current = TOP;
        self.beyond = 0;
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        if let [callers @ .., frame] = stack
            && let Some(branch) = self.descend(frame, callers.len())
            && !frame.is_resumed()
        {
            branch.calls += u64::from(frame.is_counted());
            branch.inferred += u64::from(frame.is_inferred());
        }
    }

    #[inline]
    fn pop(&mut self, _: &[Frame], slice: Slice) {
        let branch = &mut self.branches[self.current as usize];
        branch.own = branch.own.saturating_add(slice.self_time.0);
        match self.beyond {
            0 => self.current = branch.parent,
            _ => self.beyond -= 1,
        }
    }
}

pub(crate) fn call_tree(contents: &Contents) -> Result<CallTree> {
    contents.need_times()?;
    let workers = contents.index.replay_all(|| FunctionFilter::new(contents, Builder::new()))?;
    let merged = workers.into_iter().map(|filter| filter.visitor).reduce(Builder::absorb);
    Ok(merged.map(Builder::finish).unwrap_or_default())
}
