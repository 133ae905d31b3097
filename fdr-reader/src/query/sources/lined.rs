//! Files that have line counters, with a mark on each count that may be off.

use std::collections::BTreeMap;
use std::sync::Arc;

use fdr_core::names::plain_path;
use rustc_hash::FxHashSet;

use super::{instances, own};
use crate::error::Result;
use crate::lines::measured::{Instance, MeasuredFile};
use crate::model::{Compiler, Counted, Ending, LineCount, SourceFile, SourceFunction};
use crate::open::Contents;
use crate::query::outline::Item;
use crate::query::tail;

/// Which counts cannot be trusted, though they add up.
#[derive(Default)]
pub struct Doubts<'a> {
    is_everything: bool,
    /// The names of the functions that were open at the end, as far as the records show.
    open: FxHashSet<&'a str>,
    /// Those of them that were innermost.
    running: FxHashSet<&'a str>,
}

impl<'a> Doubts<'a> {
    pub fn of(contents: &'a Contents, counted: &Counted) -> Result<Doubts<'a>> {
        let mut doubts = Doubts { is_everything: counted.is_lower_bound, ..Doubts::default() };
        if !counted.has_partial_calls || !contents.has_times() {
            return Ok(doubts);
        }
        for thread in contents.threads().iter().filter(|thread| !thread.has_ended) {
            let mut innermost = None;
            for line in tail::tail(contents, thread, None, 0)?.lines {
                if let Item::Call { function, ending: Some(Ending::Open), .. } = line.item {
                    innermost = Some(contents.function(function).name());
                    doubts.open.extend(innermost);
                }
            }
            doubts.running.extend(innermost);
        }
        Ok(doubts)
    }

    fn spare(&self, instance: &Instance) -> bool {
        // gcc knows that a call may not return, where LLVM takes the code after it to have run.
        let cut_off = if instance.compiler == Compiler::Gcc { &self.running } else { &self.open };
        instance.is_balanced && !self.is_everything && !cut_off.contains(instance.name.as_str())
    }
}

pub fn file(
    path: &Arc<str>,
    measured: &MeasuredFile,
    doubts: &Doubts<'_>,
    everything: bool,
) -> SourceFile {
    let mut keyed = Vec::new();
    // From each line at which one starts, the last line of the doubtful functions so far.
    let mut doubtful = BTreeMap::<u32, u32>::new();
    for instance in &measured.instances {
        let exact = doubts.spare(instance);
        if !exact {
            let last = doubtful.entry(instance.start.0).or_default();
            *last = instance.last_line.max(*last);
        }
        let name = if everything {
            instance.name.clone()
        } else {
            own::last_name(&plain_path(&instance.name)).into()
        };
        let function = SourceFunction {
            name: instance.name.clone(),
            symbol: instance.symbol.clone(),
            line: Some(instance.start.0),
            last_line: instance.last_line,
            calls: instance.calls,
            exact,
            may_have_run_inlined: false,
        };
        keyed.push(((instance.start, name), function));
    }
    let mut reach = 0;
    for last in doubtful.values_mut() {
        reach = reach.max(*last);
        *last = reach;
    }

    let marked = |line: u32, count: u64| {
        let is_doubtful =
            doubtful.range(..=line).next_back().is_some_and(|(_, &last)| line <= last);
        LineCount { line, count, exact: !is_doubtful && !doubts.is_everything }
    };
    let branches =
        measured.branches.iter().filter(|(branch, _)| measured.lines.contains_key(&branch.line));
    SourceFile {
        path: Some(path.clone()),
        functions: instances::join(keyed),
        lines: measured.lines.iter().map(|(&line, &count)| marked(line, count)).collect(),
        branches: branches.map(|(branch, &count)| marked(branch.line, count)).collect(),
    }
}
