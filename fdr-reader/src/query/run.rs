//! The profile and the call tree of the whole run, from the Run blocks of rings that have wrapped.

use fdr_core::watched::{Run, RunFunction, RunNode};
use zerocopy::FromBytes;
use zerocopy::little_endian::U64;

use super::branches::{Branch, Branches, MAX_DEPTH, TOP};
use super::profile::{Profile, Sums};
use super::tree::{self, CallTree};
use crate::error::Result;
use crate::model::{FunctionIndex, Split};
use crate::open::Contents;

/// One recording's block.
struct Folded<'a> {
    contents: &'a Contents,
    recording: usize,
    run: &'a Run,
    payload: &'a [u8],
}

fn all(contents: &Contents) -> Option<Vec<Folded<'_>>> {
    let of = |(recording, run): (usize, _)| {
        let payload = contents.recordings()[recording].watched.run.as_deref()?;
        Some(Folded { contents, recording, run, payload })
    };
    contents.runs()?.into_iter().enumerate().map(of).collect()
}

impl Folded<'_> {
    fn function(&self, id: u32) -> Option<FunctionIndex> {
        let id = self.contents.index.recordings.contexts[self.recording].ids.get(id as usize)?;
        id.is_shown().then(|| id.function())
    }

    fn add_functions(&self, sums: &mut Sums) -> Option<()> {
        let mut buckets = <[U64]>::ref_from_bytes(self.run.buckets.of(self.payload)?).ok()?;
        for one in <[RunFunction]>::ref_from_bytes(self.run.functions.of(self.payload)?).ok()? {
            let own = buckets.split_off(..one.buckets.get() as usize)?.iter();
            if let Some(function) = self.function(one.function.get()) {
                sums.add(
                    function,
                    one,
                    self.run.has_waits != 0,
                    own.map(|word| (word.get() as u16, word.get() >> 16)),
                );
            }
        }
        Some(())
    }

    /// Under a filter of functions, stacks start at the outermost that is selected.
    fn add_nodes(&self, branches: &mut Branches) -> Option<()> {
        // For the top and for each node, its branch and that one's depth, unless it is above all that is selected.
        let mut places = vec![None];
        for node in <[RunNode]>::ref_from_bytes(self.run.nodes.of(self.payload)?).ok()? {
            let function = self.function(node.function.get())?;
            let as_root = || self.contents.function(function).selected.then_some((TOP, 0));
            let Some((parent, depth)) = places.get(node.parent.get() as usize)?.or_else(as_root)
            else {
                places.push(None);
                continue;
            };
            if depth >= MAX_DEPTH {
                return None;
            }
            let mut branch = Branch::new(parent, function);
            [branch.calls, branch.inferred, branch.jumped] = node.calls.map(Into::into);
            branch.own = node.own.get();
            branch.split = match self.run.has_waits.get() {
                0 => Split::all_unknown(branch.own),
                _ => Split(node.own_split.map(Into::into)),
            };
            places.push(Some((branches.add(&branch), depth + 1)));
        }
        branches.merged_calls = branches.merged_calls.saturating_add(self.run.merged_calls.get());
        Some(())
    }
}

/// Nothing unless the log has such blocks, and they make sense.
pub(crate) fn profile(contents: &Contents) -> Option<Profile> {
    let mut sums = Sums::default();
    for folded in all(contents)? {
        folded.add_functions(&mut sums)?;
    }
    if contents.are_runs_thinned() {
        sums.add_thinned(&contents.functions);
    }
    Some(sums.finish(contents))
}

fn folded_tree(contents: &Contents) -> Option<CallTree> {
    let mut branches = Branches::new(usize::MAX);
    for folded in all(contents)? {
        folded.add_nodes(&mut branches)?;
    }
    Some(tree::finish(branches, contents.options.time, true))
}

/// The tree of the records, unless the log has one of the whole run.
pub(crate) fn widest_tree(contents: &Contents) -> Result<CallTree> {
    contents.need_waits()?;
    folded_tree(contents).map_or_else(|| tree::call_tree(contents), Ok)
}
