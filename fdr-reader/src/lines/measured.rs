//! The counts of each source file, summed over the objects and the instances that have code of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Compiler, Location};

/// A line and a column.
pub(crate) type Position = (u32, u32);

/// One compiled copy of a function.
pub(crate) struct Instance {
    pub compiler: Compiler,
    pub symbol: String,
    pub name: String,
    pub start: Position,
    pub last_line: u32,
    pub calls: u64,
    /// Whether its counts add up.
    pub is_balanced: bool,
}

/// How often one compiled copy of a function was entered, which takes less to find out.
pub(crate) struct Entry {
    pub symbol: String,
    pub location: Location,
    pub calls: u64,
    pub is_balanced: bool,
}

/// Tells a branch from the others on its line, and is the same in all instances.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Branch {
    pub line: u32,
    /// Where its function starts, if the compiler says.
    pub function: Position,
    pub ordinal: usize,
}

#[derive(Default)]
pub(crate) struct MeasuredFile {
    pub instances: Vec<Instance>,
    pub lines: BTreeMap<u32, u64>,
    pub branches: BTreeMap<Branch, u64>,
}

impl MeasuredFile {
    pub fn add_line(&mut self, line: u32, count: u64) {
        let sum = self.lines.entry(line).or_default();
        *sum = sum.saturating_add(count);
    }

    pub fn add_branch(&mut self, branch: Branch, count: u64) {
        let sum = self.branches.entry(branch).or_default();
        *sum = sum.saturating_add(count);
    }
}

/// By absolute path. A file that is measured and not chosen is here, with nothing in it.
#[derive(Default)]
pub(crate) struct Measured(pub BTreeMap<Arc<str>, MeasuredFile>);

impl Measured {
    pub fn file(&mut self, path: &Arc<str>) -> &mut MeasuredFile {
        self.0.entry(path.clone()).or_default()
    }

    pub fn add(&mut self, other: Measured) {
        for (path, more) in other.0 {
            let file = self.file(&path);
            file.instances.extend(more.instances);
            for (line, count) in more.lines {
                file.add_line(line, count);
            }
            for (branch, count) in more.branches {
                file.add_branch(branch, count);
            }
        }
    }
}
