//! The queries of a log, for a part of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::log::Log;
use crate::model::FunctionIndex;
use crate::query::neighbours::{self, Neighbours};
use crate::query::part::Part;
use crate::query::profile::{self, Profile};
use crate::query::slowest::{self, SlowCall};
use crate::query::tree::{self, CallTree};

/// What each function cost in a part.
pub struct Figures {
    /// It has the calls that begin in the part, and all time in it.
    pub profile: Profile,
    /// Each duration, within 1%, and how many calls had it. A function that a coarse clock has timed has none.
    pub histograms: BTreeMap<FunctionIndex, Vec<(u64, u64)>>,
}

/// Adds up a part.
pub fn figures(log: &Log, part: &Part) -> Result<Figures> {
    let sums = profile::sums(&log.contents, part)?;
    let precise = sums.distributions().filter(|&(function, _)| !log.function(function).is_coarse());
    let histograms = precise.map(|(function, all)| (function, all.iter().collect())).collect();
    let mut profile = sums.finish(&log.contents);
    if part.times.is_some() || part.threads.is_some() {
        profile.functions.retain(|row| row.recorded_calls + row.total.0 > 0);
    }
    Ok(Figures { profile, histograms })
}

/// The call tree of a part, by wall time.
pub fn call_tree(log: &Log, part: &Part) -> Result<CallTree> {
    tree::of_part(&log.contents, part)
}

/// The callers and callees of its functions.
pub fn neighbours(log: &Log, part: &Part) -> Result<Vec<Neighbours>> {
    neighbours::neighbours(&log.contents, part)
}

/// The slowest calls of its functions that end in it.
pub fn slowest(log: &Log, part: &Part, count: usize) -> Result<Vec<SlowCall>> {
    slowest::slowest(&log.contents, part, None, count)
}

/// The logs in a directory.
pub fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    Ok(crate::open::logs_in(directory)?.into_iter().collect())
}
