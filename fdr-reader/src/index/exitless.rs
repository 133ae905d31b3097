//! The entries whose exits a switch may have kept from being recorded.

use rustc_hash::FxHashMap;

use crate::model::Entry;
use crate::stack::Visitor;

/// The most entries that are listed. Further calls keep their callees, and only end as switched off.
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Exitless {
    by_sequence: FxHashMap<usize, Vec<Entry>>,
    len: usize,
}

impl Exitless {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Those of one sequence.
    pub(super) fn of(&self, sequence: usize) -> &[Entry] {
        self.by_sequence.get(&sequence).map_or(&[], Vec::as_slice)
    }

    /// A visitor that adds those of one sequence. They must then be sorted.
    pub(super) fn lister(&mut self, sequence: usize) -> impl Visitor {
        Lister { sequence, found: self }
    }

    pub(super) fn sort(&mut self) {
        for entries in self.by_sequence.values_mut() {
            entries.sort_unstable();
        }
    }
}

struct Lister<'a> {
    sequence: usize,
    found: &'a mut Exitless,
}

impl Visitor for Lister<'_> {
    const TAKES_FAST_PATH: bool = true;

    fn exitless(&mut self, entry: Entry) {
        if self.found.len < MAX_ENTRIES {
            self.found.by_sequence.entry(self.sequence).or_default().push(entry);
            self.found.len += 1;
        }
    }
}
