//! The compilers' line counters as a log has them: numbers, which only the build's own files can tie to lines.

use super::function::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compiler {
    Gcc,
    Llvm,
}

/// The line counters of all recordings.
#[derive(Default)]
pub(crate) struct Counted {
    /// Each build once for each compiler.
    pub objects: Vec<CountedObject>,
    /// Some calls may have been counted in part: a process was running or killed, or the counts were cleared.
    pub has_partial_calls: bool,
    /// A process with LLVM's counters has forked.
    pub has_forked: bool,
    /// Some counts are missing.
    pub is_lower_bound: bool,
}

impl Counted {
    pub fn by(&self, compiler: Compiler) -> impl Iterator<Item = &CountedObject> {
        self.objects.iter().filter(move |object| object.compiler == compiler)
    }
}

pub(crate) struct CountedObject {
    pub compiler: Compiler,
    pub object: Object,
    pub units: Vec<CountedUnit>,
}

/// See [`fdr_core::lines::Unit`].
#[derive(Clone)]
pub(crate) struct CountedUnit {
    pub version: u32,
    pub stamp: u32,
    pub checksum: u32,
    pub text: Vec<u8>,
    pub functions: Vec<CountedFunction>,
}

impl CountedUnit {
    /// Adds the counts of another copy of the unit.
    pub fn add(&mut self, other: &CountedUnit) {
        for (own, other) in self.functions.iter_mut().zip(&other.functions) {
            add_counts(&mut own.counts, &other.counts);
            add_counts(&mut own.inherited, &other.inherited);
        }
    }
}

/// See [`fdr_core::lines::Function`].
#[derive(Clone)]
pub(crate) struct CountedFunction {
    pub name: u64,
    pub hash: u64,
    pub counts: Vec<u64>,
    /// What forked children had behind them, if anything.
    pub inherited: Vec<u64>,
}

/// Adds each of `counts` to its sum.
fn add_counts(sums: &mut Vec<u64>, counts: &[u64]) {
    sums.resize(sums.len().max(counts.len()), 0);
    for (sum, count) in sums.iter_mut().zip(counts) {
        *sum = sum.saturating_add(*count);
    }
}
