//! Function coverage, from the counters: exact even after the ring has wrapped.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Function, FunctionIndex, Log};

/// Which of the selected functions ran, by source file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// By path, with the functions of unknown source last.
    pub files: Vec<FileCoverage>,
}

/// The functions of one source file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileCoverage {
    /// The path, or `None` for the functions whose source is unknown.
    pub path: Option<Arc<str>>,
    /// By line.
    pub functions: Vec<FunctionCoverage>,
}

/// One function in the source, however many binaries it was built into.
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
    /// The words that views use.
    pub fn name(self) -> &'static str {
        ["ran", "never ran", "not traced"][self as usize]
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
        functions.map(FunctionCoverage::status).fold(Self::default(), |sum, status| Self {
            covered: sum.covered + u64::from(status == Status::Ran),
            not_traced: sum.not_traced + u64::from(status == Status::NotTraced),
            total: sum.total + 1,
        })
    }

    /// The share that is known to have run, from 0 to 100. Of no functions it is 0.
    pub fn percent(self) -> f64 {
        100.0 * self.covered as f64 / self.total.max(1) as f64
    }
}

/// Reads as `3 of 4 functions ran (75.0%)`. The share is rounded down, so 100.0% means all.
impl std::fmt::Display for CoverageTotals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use crate::text::{count, number, share};
        let (covered, total) = (number(self.covered), count(self.total, "function"));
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
    pub fn retain_files(&mut self, globs: &[crate::Glob]) {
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

impl Log {
    /// Finds which functions ran. This reads the binaries' DWARF, and no record.
    ///
    /// Functions with one name, file and line count as one, so that a library that is built into
    /// several test programs is covered by all of them together. Instances of the generics of
    /// Rust's standard library are left out.
    pub fn coverage(&self) -> Coverage {
        let locations = self.locations();
        // Copies of a Rust function are one even where a binary is gone, as a doctest's is, or has no
        // DWARF, as long as the path leads to one place.
        let is_rust = |function: &Function| fdr_core::names::is_rust(&function.symbol);
        let mut known = FxHashMap::default();
        for function in self.functions.iter().filter(|function| is_rust(function)) {
            if let Some(at) = locations.get(function.index) {
                let only = known.entry(function.name()).or_insert(Some(at));
                *only = only.filter(|&other| other == at);
            }
        }
        let locate = |function: &Function| {
            locations.get(function.index).or_else(|| *known.get(function.name())?)
        };
        let mut all: Vec<_> = (self.functions.iter().filter(|function| function.selected))
            .map(|function| (locate(function), function))
            .filter(|(at, _)| !at.is_some_and(|at| at.file.starts_with("/rustc/")))
            .collect();
        all.sort_by_key(|&(at, function)| (at.is_none(), at, function.name()));
        let same_file = |a: Option<&crate::Location>, b: Option<&crate::Location>| {
            a.map(|at| &at.file) == b.map(|at| &at.file)
        };
        let files = all.chunk_by(|a, b| same_file(a.0, b.0)).map(|own| FileCoverage {
            path: own[0].0.map(|at| at.file.clone()),
            functions: (own.chunk_by(|a, b| {
                (a.0.is_some() || is_rust(a.1)) && a.0 == b.0 && a.1.name() == b.1.name()
            }))
            .map(|copies| FunctionCoverage {
                function: copies[0].1.index,
                line: copies[0].0.map(|at| at.line).filter(|&line| line != 0),
                calls: copies.iter().map(|copy| copy.1.calls).fold(0, u64::saturating_add),
                exact: copies.iter().all(|copy| copy.1.exact),
            })
            .collect(),
        });
        Coverage { files: files.collect() }
    }
}
