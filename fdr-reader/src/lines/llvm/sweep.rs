//! From the nested regions of a file to the count of each line, by llvm-cov's rules.
//!
//! The regions are first flattened into stretches, each of which has the count of the innermost region there. A line's
//! count is the highest among the stretch that runs into it and the regions that start on it.

use std::cmp::Reverse;

use super::regions::{Kind, Region};
use crate::lines::measured::Position;

/// More lines than any source file has.
const MOST_LINES: u32 = 1 << 24;

/// Text that has one count, up to the start of the next.
#[derive(Clone, Copy)]
struct Stretch {
    line: u32,
    /// Nothing outside all code.
    count: Option<u64>,
    /// Whether a region other than a gap starts here.
    is_start: bool,
    is_gap: bool,
}

#[derive(Default)]
struct Sweep {
    /// The regions around the present position, the innermost last.
    open: Vec<Region>,
    stretches: Vec<Stretch>,
}

impl Sweep {
    /// Begins a stretch of `region`, or one outside all code.
    fn begin(&mut self, (line, _): Position, region: Option<Region>, is_start: bool) {
        let count = region.filter(|region| region.kind != Kind::Skipped).map(|region| region.count);
        let goes_on = |last: &Stretch| !last.is_start && last.count == count;
        if is_start || region.is_none() || !self.stretches.last().is_some_and(goes_on) {
            let is_gap = region.is_some_and(|region| region.kind == Kind::Gap);
            self.stretches.push(Stretch { line, count, is_start, is_gap });
        }
    }

    /// Closes the regions that end by `next`, where another starts.
    fn close_until(&mut self, next: Position) {
        let mut ended: Vec<_> = self.open.extract_if(.., |region| region.end <= next).collect();
        ended.sort_by_key(|region| region.end);
        let mut groups = ended.chunk_by(|one, other| one.end == other.end).peekable();
        while let Some(group) = groups.next() {
            let around = groups.peek().map_or(self.open.last(), |later| later.last()).copied();
            if group[0].end != next {
                self.begin(group[0].end, around, false);
            }
        }
    }

    fn enter(&mut self, region: Region, next: Option<&Region>) {
        self.close_until(region.start);
        let is_start = region.kind != Kind::Gap;
        if region.start != region.end {
            if next.is_none_or(|next| next.start != region.start) {
                self.begin(region.start, Some(region), is_start);
            }
            self.open.push(region);
            return;
        }
        // An empty region has the count of the one around it.
        let around = self.open.last().copied();
        if next.is_some() && region.kind != Kind::Skipped {
            return self.begin(region.start, around.or(Some(region)), is_start);
        }
        self.begin(region.start, None, is_start);
        if around.is_some() {
            self.begin(region.start, around, false);
        }
    }
}

/// Gives `add` each line that has code, with its count.
pub fn lines(mut regions: Vec<Region>, mut add: impl FnMut(u32, u64)) {
    regions.retain(|region| region.end.0 < MOST_LINES);
    regions.sort_by_key(|region| (region.start, Reverse(region.end), region.kind));
    regions.dedup_by_key(|region| (region.start, region.end));
    let mut sweep = Sweep::default();
    for (index, region) in regions.iter().enumerate() {
        sweep.enter(*region, regions.get(index + 1));
    }
    sweep.close_until((u32::MAX, u32::MAX));

    let mut before: Option<Stretch> = None;
    for own in sweep.stretches.chunk_by(|one, other| one.line == other.line) {
        let line = own[0].line;
        if let Some(Stretch { line: earlier, count: Some(count), .. }) = before {
            for between in earlier + 1..line {
                add(between, count);
            }
        }
        if let Some(count) = count_of_line(before.and_then(|before| before.count), own) {
            add(line, count);
        }
        before = own.last().copied();
    }
}

fn count_of_line(running_in: Option<u64>, own: &[Stretch]) -> Option<u64> {
    let starts = || own.iter().filter(|stretch| stretch.is_start && stretch.count.is_some());
    let begins_skipped = own[0].is_start && own[0].count.is_none();
    let has_code = starts().next().is_some() || running_in.is_some() && !begins_skipped;
    let counts = starts().filter(|stretch| !stretch.is_gap).filter_map(|stretch| stretch.count);
    has_code.then(|| counts.chain(running_in).max().unwrap_or(0))
}
