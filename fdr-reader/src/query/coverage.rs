//! Function coverage, from the counters: exact even after the ring has wrapped.

use std::sync::Arc;

use fdr_core::names::{Glob, is_rust};
use rustc_hash::FxHashMap;

use crate::model::{CoverageTotals, Function, FunctionIndex, Location, ObjectKind, Status};
use crate::symbols::Locations;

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

impl FunctionCoverage {
    /// Whether it ran.
    pub fn status(&self) -> Status {
        Status::of(self.calls, self.exact)
    }
}

impl FileCoverage {
    /// The sums for this file.
    pub fn totals(&self) -> CoverageTotals {
        CoverageTotals::of(self.functions.iter().map(FunctionCoverage::status))
    }
}

impl Coverage {
    /// Keeps the files where a glob matches the path, or its end from some directory on.
    pub fn retain_files(&mut self, globs: &[Glob]) {
        self.files.retain(|file| {
            file.path
                .as_deref()
                .is_some_and(|path| globs.iter().any(|glob| glob.matches_path_end(path)))
        });
    }

    /// The sums for all files.
    pub fn totals(&self) -> CoverageTotals {
        let functions = self.files.iter().flat_map(|file| &file.functions);
        CoverageTotals::of(functions.map(FunctionCoverage::status))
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
    // Only the spans that a program has reached are known.
    let is_known_beforehand = |function: &&Function| function.object.kind != ObjectKind::Spans;
    for function in
        functions.iter().filter(|function| function.selected).filter(is_known_beforehand)
    {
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
        calls: calls_of_copies(
            copies.iter().map(|copy| (copy.function.symbol(), copy.function.calls)),
        ),
        exact: copies.iter().all(|copy| copy.function.exact),
    }
}

/// The calls of a function, given the symbol and the calls of each copy. Of a destructor, the copy for `delete` goes
/// on to call the plain one.
pub(crate) fn calls_of_copies<'a>(copies: impl Iterator<Item = (&'a str, u64)>) -> u64 {
    let (mut plain, mut for_delete) = (0_u64, 0_u64);
    for (symbol, calls) in copies {
        let sum = if symbol.ends_with("D0Ev") { &mut for_delete } else { &mut plain };
        *sum = sum.saturating_add(calls);
    }
    plain.max(for_delete)
}
