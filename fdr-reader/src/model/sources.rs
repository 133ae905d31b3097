//! Coverage as it is shown: the functions, lines and branches of each source file.

use std::sync::Arc;

use fdr_core::names::Glob;

use super::caveat::Caveat;
use super::status::{CoverageTotals, Status};
use crate::text::{number, share};

/// What counts for coverage. By default that is the program's own code, with each template or generic once.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CoverageOptions {
    /// Also counts system headers, dependencies, derives and tests, and each instance apart.
    pub everything: bool,
    /// Keeps only the files where one of these matches the path, or its end from some directory on.
    pub files: Vec<Glob>,
    /// Leaves out the files, the functions and the objects that match any of these.
    pub excluded: Vec<Glob>,
}

/// What ran of each source file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceCoverage {
    /// By path, with the functions of an unknown source file last.
    pub files: Vec<SourceFile>,
    /// All that a reader of it must know, and nothing about times.
    pub caveats: Vec<Caveat>,
    /// Whether a call may have been counted in part, so that any of its lines may be off by one.
    pub(crate) has_partial_calls: bool,
}

/// What ran of one source file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceFile {
    /// The path, or `None` for the functions whose source file is unknown.
    pub path: Option<Arc<str>>,
    /// By line.
    pub functions: Vec<SourceFunction>,
    /// Those that have code, in order. Empty if only functions were measured.
    pub lines: Vec<LineCount>,
    /// Each way that a decision can go, by line.
    pub branches: Vec<LineCount>,
}

/// One function as it was written.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceFunction {
    /// Its name. One that has several instances has no parameters or generic arguments here.
    pub name: String,
    /// The symbol of one of its instances, or its name if it has none.
    pub symbol: String,
    /// Its first line, if known.
    pub line: Option<u32>,
    /// Its last, or else its first, or else zero.
    pub(crate) last_line: u32,
    /// The calls of all its instances.
    pub calls: u64,
    /// False if `calls` is a lower bound or, in a file with lines, an estimate.
    pub exact: bool,
    /// Whether it has no counted call, and also copies inside other functions, where calls are not counted.
    pub may_have_run_inlined: bool,
}

/// How often a line ran, or a branch on it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineCount {
    /// The line, from 1.
    pub line: u32,
    /// How often.
    pub count: u64,
    /// False if that is an estimate, as in a function that was running at a kill.
    pub exact: bool,
}

/// How many lines or branches ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineTotals {
    /// Those that ran.
    pub covered: u64,
    /// All of them.
    pub total: u64,
    /// False if `covered` is an estimate.
    pub exact: bool,
}

impl LineTotals {
    /// The sums of some counts.
    pub fn of<'a>(counts: impl IntoIterator<Item = &'a LineCount>) -> LineTotals {
        let mut totals = LineTotals { covered: 0, total: 0, exact: true };
        for count in counts {
            totals.total += 1;
            totals.covered += u64::from(count.count > 0);
            totals.exact &= count.exact;
        }
        totals
    }

    /// The share that ran, from 0 to 100. Of none it is 0.
    pub fn percent(self) -> f64 {
        100.0 * self.covered as f64 / self.total.max(1) as f64
    }

    /// Reads as `3 of 4 lines ran (75.0%)`, given `lines ran`. An estimate starts with `~`.
    pub fn sentence(self, words: &str) -> String {
        let mark = if self.exact { "" } else { "~" };
        let (covered, total) = (number(self.covered), number(self.total));
        format!("{mark}{covered} of {total} {words} ({})", share(self.covered, self.total))
    }
}

impl SourceFunction {
    /// Whether it ran.
    pub fn status(&self) -> Status {
        Status::of(self.calls, self.exact)
    }
}

impl SourceFile {
    /// The branches of one line.
    pub fn branches_on(&self, line: u32) -> &[LineCount] {
        let rest = &self.branches[self.branches.partition_point(|branch| branch.line < line)..];
        &rest[..rest.partition_point(|branch| branch.line == line)]
    }

    /// The lines at which traced functions start, with their calls, for formats that must have lines.
    pub(crate) fn first_lines(&self) -> Vec<LineCount> {
        let mut lines = Vec::<LineCount>::new();
        for function in
            self.functions.iter().filter(|function| function.status() != Status::NotTraced)
        {
            let Some(line) = function.line else { continue };
            match lines.last_mut() {
                Some(last) if last.line == line => {
                    last.count = last.count.saturating_add(function.calls)
                }
                _ => lines.push(LineCount { line, count: function.calls, exact: function.exact }),
            }
        }
        lines
    }

    /// The sums of its functions.
    pub fn totals(&self) -> CoverageTotals {
        CoverageTotals::of(self.functions.iter().map(SourceFunction::status))
    }
}

impl SourceCoverage {
    /// The sums of all functions.
    pub fn functions(&self) -> CoverageTotals {
        CoverageTotals::of(
            self.files.iter().flat_map(|file| &file.functions).map(SourceFunction::status),
        )
    }

    /// The sums of all lines, unless only functions were measured.
    pub fn lines(&self) -> Option<LineTotals> {
        self.totals_of(|file| &file.lines)
    }

    /// The same for branches.
    pub fn branches(&self) -> Option<LineTotals> {
        self.totals_of(|file| &file.branches)
    }

    /// The sums in words, a sentence for each, without full stops.
    pub fn summary(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        match self.lines() {
            Some(lines) => sentences.push(lines.sentence("lines ran")),
            None if self.files.is_empty() => {}
            None => sentences.push(
                "Only functions were measured; build with --lines for lines and branches".into(),
            ),
        }
        if let Some(branches @ LineTotals { total: 1.., .. }) = self.branches() {
            sentences.push(branches.sentence("branches were taken"));
        }
        sentences.push(self.functions().to_string());
        sentences
    }

    fn totals_of(&self, counts: fn(&SourceFile) -> &Vec<LineCount>) -> Option<LineTotals> {
        let mut totals = LineTotals::of(self.files.iter().flat_map(counts));
        totals.exact &= !self.has_partial_calls;
        self.files.iter().any(|file| !file.lines.is_empty()).then_some(totals)
    }
}
