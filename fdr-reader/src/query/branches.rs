//! Sums up calls by stack, for the call tree and for folding.

use rustc_hash::FxHashMap;

use crate::model::{Frame, FunctionIndex, Slice, Split};
use crate::stack::Visitor;

/// The most frames in a stack.
pub(crate) const MAX_DEPTH: usize = 512;
/// The branch above all roots.
pub(crate) const TOP: u32 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Branch {
    pub parent: u32,
    pub function: FunctionIndex,
    /// The child that was gone to last, and the one that was gone to after this. Each is only a guess.
    guesses: [u32; 2],
    pub calls: u64,
    pub inferred: u64,
    /// The calls that include the time after a tail call.
    pub jumped: u64,
    pub own: u64,
    /// The waits within `own`.
    pub split: Split,
}

impl Branch {
    pub fn new(parent: u32, function: FunctionIndex) -> Branch {
        Branch {
            parent,
            function,
            guesses: [TOP; 2],
            calls: 0,
            inferred: 0,
            jumped: 0,
            own: 0,
            split: Split::default(),
        }
    }
}

/// A tree in the making. A parent always comes before its children.
pub(crate) struct Branches {
    pub all: Vec<Branch>,
    /// The calls that got no branch.
    pub merged_calls: u64,
    most: usize,
    /// By parent, in the high half, and function.
    children: FxHashMap<u64, u32>,
    /// The branch of the top frame, or of the last frame that has one.
    current: u32,
    depth: usize,
    /// The frames on the stack that have no branch.
    beyond: usize,
}

impl Branches {
    /// One that stops growing at `most` branches, but for roots.
    pub fn new(most: usize) -> Self {
        let all = vec![Branch::new(TOP, FunctionIndex(u32::MAX))];
        Branches {
            all,
            merged_calls: 0,
            most,
            children: FxHashMap::default(),
            current: TOP,
            depth: 0,
            beyond: 0,
        }
    }

    #[inline(never)]
    fn child(&mut self, parent: u32, function: FunctionIndex, may_add: bool) -> Option<u32> {
        let key = u64::from(parent) << 32 | u64::from(function.0);
        if let Some(&child) = self.children.get(&key) {
            return Some(child);
        }
        if !may_add {
            return None;
        }
        let child = self.all.len() as u32;
        self.all.push(Branch::new(parent, function));
        self.children.insert(key, child);
        Some(child)
    }

    /// Goes to the branch of a call by the top frame, if it can have one.
    #[inline(always)]
    fn descend(&mut self, function: FunctionIndex) -> Option<&mut Branch> {
        if self.beyond > 0 || self.depth >= MAX_DEPTH {
            self.beyond += 1;
            return None;
        }
        // A function mostly makes its calls in the same order.
        let last = self.all[self.current as usize].guesses[0];
        let mut child = self.all[last as usize].guesses[1];
        if self.all[child as usize].function != function
            || self.all[child as usize].parent != self.current
        {
            let Some(found) =
                self.child(self.current, function, self.all.len() <= self.most || self.depth == 0)
            else {
                self.beyond += 1;
                return None;
            };
            self.all[last as usize].guesses[1] = found;
            child = found;
        }
        self.all[self.current as usize].guesses[0] = child;
        self.current = child;
        self.depth += 1;
        self.all.get_mut(child as usize)
    }

    #[inline(always)]
    fn ascend(&mut self, own: u64) {
        let branch = &mut self.all[self.current as usize];
        branch.own = branch.own.saturating_add(own);
        if self.beyond > 0 {
            self.beyond -= 1;
        } else {
            self.current = branch.parent;
            self.depth -= 1;
        }
    }

    /// Adds to the top frame's own time.
    pub fn spend(&mut self, own: u64, split: Split) {
        let branch = &mut self.all[self.current as usize];
        branch.own = branch.own.saturating_add(own);
        branch.split += split;
    }

    /// Adds the figures of `from` to the child of `from.parent`, and gives that.
    pub fn add(&mut self, from: &Branch) -> u32 {
        let index = self.child(from.parent, from.function, true).unwrap_or(TOP);
        let to = &mut self.all[index as usize];
        to.calls = to.calls.saturating_add(from.calls);
        to.inferred = to.inferred.saturating_add(from.inferred);
        to.jumped = to.jumped.saturating_add(from.jumped);
        to.own = to.own.saturating_add(from.own);
        to.split += from.split;
        index
    }

    pub fn absorb(mut self, other: Branches) -> Self {
        // Our branch for each of the other's.
        let mut own = vec![TOP];
        for from in &other.all[1..] {
            own.push(self.add(&Branch { parent: own[from.parent as usize], ..*from }));
        }
        self.merged_calls += other.merged_calls;
        self
    }
}

impl Visitor for Branches {
    const TAKES_FAST_PATH: bool = true;

    #[inline(always)]
    fn fast_entry(&mut self, function: FunctionIndex) {
        match self.descend(function) {
            Some(branch) => branch.calls += 1,
            None => self.merged_calls += 1,
        }
    }

    #[inline(always)]
    fn fast_exit(&mut self, _: FunctionIndex, _: u64, own: u64) {
        self.ascend(own);
    }

    fn restore(&mut self, stack: &[Frame]) {
        for frame in stack {
            self.descend(frame.function);
        }
    }

    fn release(&mut self, _: &[Frame]) {
        (self.current, self.depth, self.beyond) = (TOP, 0, 0);
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        let Some(frame) = stack.last() else { return };
        match self.descend(frame.function) {
            _ if frame.is_resumed() => {}
            Some(branch) => {
                branch.calls += u64::from(frame.is_counted());
                branch.inferred += u64::from(frame.is_inferred());
            }
            None => self.merged_calls += 1,
        }
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        if stack.last().is_some_and(Frame::includes_tail_call) {
            self.all[self.current as usize].jumped += 1;
        }
        self.ascend(slice.self_time.0);
    }

    fn wait(&mut self, _: &[Frame], split: Split) {
        self.spend(0, split);
    }
}
