//! Function coverage, from the counters: exact even after the ring has wrapped.

use std::sync::Arc;

use fdr_core::names::{Glob, is_rust};
use rustc_hash::FxHashMap;

use crate::model::{Function, FunctionIndex, Location};
use crate::symbols::Locations;
use crate::text::{count, number, share};

/// Which of the selected functions ran, by source file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// By path, with the functions of an unknown source file last.
    pub files: Vec<FileCoverage>,
}

/// The functions of one source file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileCoverage {
    /// The path, or `None` for the functions whose source file is unknown.
    pub path: Option<Arc<str>>,
    /// By line.
    pub functions: Vec<FunctionCoverage>,
}

/// One function as it was written, however many binaries it was built into.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionCoverage {
    /// The function, or the first of its copies.
    pub function: FunctionIndex,
    /// Its line, if known.
    pub line: Option<u32>,
    /// The calls of all its copies.
    pub calls: u64,
    /// False if `calls` is a lower bound.
    pub exact: bool,
}

/// Whether a function ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was called.
    Ran,
    /// It was traced all along and never called.
    NeverRan,
    /// It has no count but may have run: it was left alone, was off at some time, lost its counter, or
    /// can run before recording begins.
    NotTraced,
}

impl Status {
    /// The words that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::NeverRan => "never ran",
            Self::NotTraced => "not traced",
        }
    }
}

impl FunctionCoverage {
    /// Whether it ran.
    pub fn status(&self) -> Status {
        match (self.calls, self.exact) {
            (1.., _) => Status::Ran,
            (0, true) => Status::NeverRan,
            (0, false) => Status::NotTraced,
        }
    }
}

/// How many functions have each [`Status`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoverageTotals {
    /// Those that ran.
    pub covered: u64,
    /// Those of which it is unknown.
    pub not_traced: u64,
    /// All of them.
    pub total: u64,
}

impl CoverageTotals {
    fn of<'a>(functions: impl Iterator<Item = &'a FunctionCoverage>) -> Self {
        let mut totals = Self::default();
        for function in functions {
            totals.total += 1;
            match function.status() {
                Status::Ran => totals.covered += 1,
                Status::NotTraced => totals.not_traced += 1,
                Status::NeverRan => {}
            }
        }
        totals
    }

    /// The share that is known to have run, from 0 to 100. Of no functions it is 0.
    pub fn percent(self) -> f64 {
        100.0 * self.covered as f64 / self.total.max(1) as f64
    }
}

/// Reads as `3 of 4 functions ran (75.0%)`. The share is rounded down, so 100.0% means all.
impl std::fmt::Display for CoverageTotals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let covered = number(self.covered);
        let total = count(self.total, "function");
        write!(f, "{covered} of {total} ran ({})", share(self.covered, self.total))?;
        match self.not_traced {
            0 => Ok(()),
            some => write!(f, ", {} not traced", number(some)),
        }
    }
}

impl FileCoverage {
    /// The sums for this file.
    pub fn totals(&self) -> CoverageTotals {
        CoverageTotals::of(self.functions.iter())
    }
}

impl Coverage {
    /// Keeps the files where a glob matches the path, or its end from some directory on.
    pub fn retain_files(&mut self, globs: &[Glob]) {
        self.files.retain(|file| {
            let Some(path) = file.path.as_deref() else { return false };
            let mut ends = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
            ends.any(|end| globs.iter().any(|glob| glob.matches(end)))
        });
    }

    /// The sums for all files.
    pub fn totals(&self) -> CoverageTotals {
        CoverageTotals::of(self.files.iter().flat_map(|file| &file.functions))
    }
}

/// One copy of a function.
struct Located<'a> {
    at: Option<&'a Location>,
    function: &'a Function,
}

impl Located<'_> {
    fn file(&self) -> Option<&Arc<str>> {
        self.at.map(|at| &at.file)
    }

    /// Without a location, only Rust's names are unique enough to go by.
    fn is_copy_of(&self, other: &Self) -> bool {
        (self.at.is_some() || is_rust(&self.function.symbol))
            && self.at == other.at
            && self.function.name() == other.function.name()
    }
}

pub(crate) fn coverage(functions: &[Function], locations: &Locations) -> Coverage {
    let by_name = rust_locations(functions, locations);
    let mut all = Vec::new();
    for function in functions.iter().filter(|function| function.selected) {
        let at = locations.get(function.index).or_else(|| *by_name.get(function.name())?);
        if !at.is_some_and(|at| at.file.starts_with("/rustc/")) {
            all.push(Located { at, function });
        }
    }
    all.sort_by_key(|one| (one.at.is_none(), one.at, one.function.name()));
    let mut files = Vec::new();
    for own in all.chunk_by(|a, b| a.file() == b.file()) {
        let functions = own.chunk_by(Located::is_copy_of).map(sum_up).collect();
        files.push(FileCoverage { path: own[0].file().cloned(), functions });
    }
    Coverage { files }
}

/// Where each Rust function's name leads, or `None` if to several locations. This joins copies even
/// where a binary is gone, as a doctest's is, or has no DWARF.
fn rust_locations<'a>(
    functions: &'a [Function],
    locations: &'a Locations,
) -> FxHashMap<&'a str, Option<&'a Location>> {
    let mut by_name = FxHashMap::default();
    for function in functions.iter().filter(|function| is_rust(&function.symbol)) {
        if let Some(at) = locations.get(function.index) {
            let only = by_name.entry(function.name()).or_insert(Some(at));
            if *only != Some(at) {
                *only = None;
            }
        }
    }
    by_name
}

fn sum_up(copies: &[Located<'_>]) -> FunctionCoverage {
    FunctionCoverage {
        function: copies[0].function.index,
        line: copies[0].at.map(|at| at.line).filter(|&line| line != 0),
        calls: copies.iter().map(|copy| copy.function.calls).fold(0, u64::saturating_add),
        exact: copies.iter().all(|copy| copy.function.exact),
    }
}
