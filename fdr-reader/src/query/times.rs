//! Sets of times.

use std::ops::Range;

/// Ranges that are in order, are not empty and do not touch.
#[derive(Default)]
pub(super) struct Times(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Times {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Times {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let mut united: Vec<Range<u64>> = Vec::new();
        for range in ranges {
            match united.last_mut() {
                Some(last) if range.start <= last.end => last.end = range.end.max(last.end),
                _ => united.push(range),
            }
        }
        Times(united)
    }
}

impl Times {
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// What these leave of `whole`.
    pub fn gaps(&self, whole: Range<u64>) -> Times {
        let starts = [whole.start].into_iter().chain(self.0.iter().map(|range| range.end));
        let ends = self.0.iter().map(|range| range.start).chain([whole.end]);
        starts.zip(ends).map(|(start, end)| start.max(whole.start)..end.min(whole.end)).collect()
    }

    /// How much these have in common with `other`.
    pub fn shared_with(&self, other: &Times) -> u64 {
        let mut shared = 0;
        for range in &other.0 {
            let from_there = &self.0[self.0.partition_point(|own| own.end <= range.start)..];
            for own in from_there.iter().take_while(|own| own.start < range.end) {
                shared += own.end.min(range.end) - own.start.max(range.start);
            }
        }
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_ranges_count_once() {
        let times = Times::from_iter([10..20, 15..30, 50..50, 40..45]);
        assert_eq!(times.ranges(), [10..30, 40..45]);
        assert_eq!(times.gaps(12..60).ranges(), [30..40, 45..60]);
        assert_eq!(times.shared_with(&Times::from_iter([0..11, 29..41])), 3);
    }
}
