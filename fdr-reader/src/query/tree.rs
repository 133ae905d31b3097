//! The call tree: time and calls for each distinct stack, summed over threads.

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use crate::index::replay::FunctionFilter;
use crate::model::call::{Slice, Visitor};
use crate::{Frame, FunctionIndex, Log, Result};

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
    pub fn caveat(&self) -> Option<crate::Caveat> {
        let (depth, nodes) = (Self::MAX_DEPTH, crate::text::number(Self::MAX_NODES as u64));
        let limits = format!("calls beyond {depth} frames or {nodes} distinct stacks");
        let message = format!("{limits} are folded into the self time of their callers");
        self.is_folded.then(|| crate::Caveat::new(crate::CaveatKind::Filtered, message))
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
        let child = may_add.then_some(self.branches.len() as u32)?;
        self.branches.push(Branch { parent, function, calls: 0, inferred: 0, own: 0 });
        self.children.insert(key, child);
        Some(child)
    }

    #[inline]
    fn descend(&mut self, frame: &Frame, depth: usize) -> Option<&mut Branch> {
        let room = self.branches.len() <= CallTree::MAX_NODES || depth == 0;
        let fits = self.beyond == 0 && depth < CallTree::MAX_DEPTH;
        let Some(child) = fits.then(|| self.child(self.current, frame.function, room)).flatten()
        else {
            (self.beyond, self.is_folded) = (self.beyond + 1, true);
            return None;
        };
        self.current = child;
        self.branches.get_mut(child as usize)
    }

    fn absorb(mut self, other: Builder) -> Self {
        let mut places = vec![TOP];
        for from in &other.branches[1..] {
            let place =
                self.child(places[from.parent as usize], from.function, true).unwrap_or(TOP);
            let to = &mut self.branches[place as usize];
            to.calls += from.calls;
            to.inferred += from.inferred;
            to.own = to.own.saturating_add(from.own);
            places.push(place);
        }
        Builder { is_folded: self.is_folded || other.is_folded, ..self }
    }

    fn finish(self) -> CallTree {
        let (branches, is_folded) = (&self.branches, self.is_folded);
        let mut totals: Vec<u64> = branches.iter().map(|branch| branch.own).collect();
        for (index, branch) in branches.iter().enumerate().skip(1).rev() {
            let parent = branch.parent as usize;
            totals[parent] = totals[parent].saturating_add(totals[index]);
        }
        let mut order: Vec<usize> = (1..branches.len()).collect();
        order.sort_unstable_by_key(|&i| (branches[i].parent, totals[i], !branches[i].function.0));
        let children = |parent: usize| {
            let first = order.partition_point(|&i| (branches[i].parent as usize) < parent);
            let same = move |&&i: &&usize| branches[i].parent as usize == parent;
            order[first..].iter().take_while(same)
        };
        let mut nodes = Vec::with_capacity(order.len());
        let mut pending: Vec<_> = children(TOP as usize).map(|&index| (index, None, 0)).collect();
        while let Some((index, parent, depth)) = pending.pop() {
            let Branch { function, calls, inferred, own, .. } = branches[index];
            pending.extend(children(index).map(|&child| (child, Some(nodes.len()), depth + 1)));
            let (total, self_time, inferred_calls) = (Nanos(totals[index]), Nanos(own), inferred);
            nodes.push(Node { function, parent, depth, calls, inferred_calls, total, self_time });
        }
        CallTree { nodes, is_folded }
    }
}

impl Visitor for Builder {
    fn restore(&mut self, stack: &[Frame]) {
        for (depth, frame) in stack.iter().enumerate() {
            self.descend(frame, depth);
        }
    }

    fn release(&mut self, _: &[Frame]) {
        (self.current, self.beyond) = (TOP, 0);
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

impl Log {
    /// Builds the call tree, on all cores. A log without times is an error.
    pub fn call_tree(&self) -> Result<CallTree> {
        self.need_times()?;
        let workers = self.fold(|| FunctionFilter::new(self, Builder::new()), |_, _| {})?;
        let merged = workers.into_iter().map(|focus| focus.visitor).reduce(Builder::absorb);
        Ok(merged.map(Builder::finish).unwrap_or_default())
    }
}
