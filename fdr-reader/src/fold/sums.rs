//! The sums by function and by stack, as one visitor and as the payload of a Run block.

use fdr_core::table::Span;
use fdr_core::watched::{Run, RunNode};
use zerocopy::IntoBytes;

use crate::model::{Call, Frame, FunctionIndex, Slice, Split, Task};
use crate::query::branches::{Branches, TOP};
use crate::query::tallies::Tallies;
use crate::stack::Visitor;

/// The distinct stacks of a run. Calls with any other go into their callers' self time.
const MOST_BRANCHES: usize = 1 << 18;

pub(super) struct Sums {
    pub tallies: Tallies,
    branches: Branches,
}

impl Sums {
    pub fn new(functions: usize) -> Sums {
        Sums { tallies: Tallies::new(functions), branches: Branches::new(MOST_BRANCHES) }
    }
}

impl Visitor for &mut Sums {
    const TAKES_FAST_PATH: bool = true;

    #[inline(always)]
    fn fast_entry(&mut self, function: FunctionIndex) {
        self.tallies.fast_entry(function);
        self.branches.fast_entry(function);
    }

    #[inline(always)]
    fn fast_exit(&mut self, function: FunctionIndex, total: u64, own: u64) {
        self.tallies.fast_exit(function, total, own);
        self.branches.fast_exit(function, total, own);
    }

    fn restore(&mut self, stack: &[Frame]) {
        self.tallies.restore(stack);
        self.branches.restore(stack);
    }

    fn release(&mut self, stack: &[Frame]) {
        self.tallies.release(stack);
        self.branches.release(stack);
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        self.tallies.push(stack);
        self.branches.push(stack);
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        self.tallies.pop(stack, slice);
        self.branches.pop(stack, slice);
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        self.tallies.call(call);
    }

    fn wait(&mut self, stack: &[Frame], split: Split) {
        self.tallies.wait(stack, split);
        self.branches.wait(stack, split);
    }

    fn task(&mut self, task: &Task) {
        self.tallies.task(task);
    }
}

/// The payload for all of `parts`, which starts as `run`.
pub(super) fn payload(mut run: Run, parts: [&Sums; 2]) -> Vec<u8> {
    let (mut functions, mut buckets, mut nodes) = (Vec::new(), Vec::<u64>::new(), Vec::new());
    for Sums { tallies, branches } in parts {
        functions.extend(
            tallies.sums(|number, count| buckets.push((count << 16 | u64::from(number)).to_le())),
        );
        let earlier = nodes.len() as u32;
        nodes.extend(branches.all[1..].iter().map(|branch| RunNode {
            parent: (if branch.parent == TOP { 0 } else { earlier + branch.parent }).into(),
            function: branch.function.0.into(),
            calls: [branch.calls, branch.inferred, branch.jumped].map(Into::into),
            own: branch.own.into(),
            own_split: branch.split.0.map(Into::into),
        }));
        run.merged_calls += branches.merged_calls;
    }
    let mut payload = vec![0; size_of::<Run>()];
    run.functions = Span::append(&mut payload, functions.as_bytes());
    run.buckets = Span::append(&mut payload, buckets.as_bytes());
    run.nodes = Span::append(&mut payload, nodes.as_bytes());
    payload[..size_of::<Run>()].copy_from_slice(run.as_bytes());
    payload
}
