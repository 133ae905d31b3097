//! Whether functions ran, and how many did.

use crate::text::{count, number, share};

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
    pub(crate) fn of(calls: u64, exact: bool) -> Status {
        match (calls, exact) {
            (1.., _) => Status::Ran,
            (0, true) => Status::NeverRan,
            (0, false) => Status::NotTraced,
        }
    }

    /// The words that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::NeverRan => "never ran",
            Self::NotTraced => "not traced",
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
    pub(crate) fn of(statuses: impl Iterator<Item = Status>) -> Self {
        let mut totals = Self::default();
        for status in statuses {
            totals.total += 1;
            match status {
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
