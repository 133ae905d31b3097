//! The callers and callees of the selected functions, at any depth.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use super::part::Part;
use crate::error::Result;
use crate::model::{Frame, Function, FunctionIndex, Slice};
use crate::open::Contents;
use crate::stack::Visitor;

/// Who calls one function, and what it calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Neighbours {
    /// The function.
    pub function: FunctionIndex,
    /// Its time on the stack.
    pub total: Nanos,
    /// Its time on top of the stack.
    pub self_time: Nanos,
    /// The highest total first.
    pub callers: Vec<Edge>,
    /// The highest total first.
    pub callees: Vec<Edge>,
}

/// The calls from one function to another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Edge {
    /// The other function, or `None` for calls that have no traced caller.
    pub function: Option<FunctionIndex>,
    /// The calls whose entry is in the log.
    pub calls: u64,
    /// Their time. Time inside a recursive call along the same edge counts once.
    pub total: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Function(FunctionIndex),
    /// The caller and the callee.
    Edge(Option<FunctionIndex>, FunctionIndex),
}

#[derive(Clone, Copy, Default)]
struct Tally {
    /// Its frames on the stack now.
    active: u64,
    calls: u64,
    total: u64,
    own: u64,
}

struct Worker<'a> {
    functions: &'a [Function],
    part: &'a Part,
    tallies: FxHashMap<Key, Tally>,
}

impl Worker<'_> {
    /// Changes the tallies that the top frame belongs to.
    #[inline]
    fn update(&mut self, stack: &[Frame], change: impl Fn(&mut Tally)) {
        let [callers @ .., frame] = stack else { return };
        let caller = callers.last().map(Frame::function);
        let selected = |function: FunctionIndex| self.part.selects(&self.functions[function.get()]);
        if selected(frame.function) {
            change(self.tallies.entry(Key::Function(frame.function)).or_default());
        }
        if selected(frame.function) || caller.is_some_and(selected) {
            change(self.tallies.entry(Key::Edge(caller, frame.function)).or_default());
        }
    }
}

impl Visitor for Worker<'_> {
    fn restore(&mut self, stack: &[Frame]) {
        for len in 1..=stack.len() {
            self.update(&stack[..len], |tally| tally.active += 1);
        }
    }

    fn release(&mut self, stack: &[Frame]) {
        for len in 1..=stack.len() {
            self.update(&stack[..len], |tally| tally.active -= 1);
        }
    }

    fn push(&mut self, stack: &[Frame]) {
        let counted = || stack.last().is_some_and(|top| top.is_counted() && !top.is_resumed());
        self.update(stack, |tally| {
            tally.active += 1;
            tally.calls += u64::from(counted());
        });
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.update(stack, |tally| {
            tally.active -= 1;
            tally.own = tally.own.saturating_add(slice.self_time.0);
            if tally.active == 0 {
                tally.total = tally.total.saturating_add(slice.total.0);
            }
        });
    }
}

pub(crate) fn neighbours(contents: &Contents, part: &Part) -> Result<Vec<Neighbours>> {
    contents.need_times()?;
    let new = || Worker { functions: &contents.functions, part, tallies: FxHashMap::default() };
    let mut sums = BTreeMap::<Key, Tally>::new();
    for worker in part.replay(contents, new, |_, _| {})? {
        for (key, tally) in worker.tallies {
            let sum = sums.entry(key).or_default();
            sum.calls += tally.calls;
            sum.total = sum.total.saturating_add(tally.total);
            sum.own = sum.own.saturating_add(tally.own);
        }
    }
    let mut all = BTreeMap::new();
    // Functions sort before edges.
    for (key, Tally { calls, total, own, .. }) in sums {
        let total = Nanos(total);
        match key {
            Key::Function(function) => {
                let one = Neighbours {
                    function,
                    total,
                    self_time: Nanos(own),
                    callers: Vec::new(),
                    callees: Vec::new(),
                };
                all.insert(function, one);
            }
            Key::Edge(caller, callee) => {
                if let Some(one) = all.get_mut(&callee) {
                    one.callers.push(Edge { function: caller, calls, total });
                }
                if let Some(one) = caller.and_then(|caller| all.get_mut(&caller)) {
                    one.callees.push(Edge { function: Some(callee), calls, total });
                }
            }
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    for one in &mut all {
        one.callers.sort_by_key(|edge| Reverse(edge.total));
        one.callees.sort_by_key(|edge| Reverse(edge.total));
    }
    all.sort_by_key(|one| Reverse(one.total));
    Ok(all)
}
