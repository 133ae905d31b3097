//! Histograms of durations, true to 1%, for very many functions at once.
//!
//! Each power of two has 64 buckets, so the middle of one is within 0.8% of all that it holds. A
//! function's durations span few powers of two, and only those get a page of buckets.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

const BITS: u32 = 6;
const BUCKETS: usize = 1 << BITS;
const OCTAVES: usize = 64 - BITS as usize + 2;

/// One function's pages, by power of two: each an index in [`Pages`] plus one, or zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Histogram([[u32; OCTAVES / 2]; 2]);

/// The buckets of one worker's histograms.
#[derive(Default)]
pub(crate) struct Pages {
    pages: Vec<[u32; BUCKETS]>,
    /// The page and the bucket, for each time that a bucket wrapped.
    carries: Vec<(u32, usize)>,
}

impl Pages {
    #[inline(always)]
    pub fn record(&mut self, histogram: &mut Histogram, value: u64) {
        let octave = (u64::BITS - BITS).saturating_sub(value.leading_zeros());
        let bucket = (value >> octave.saturating_sub(1)) as usize % BUCKETS;
        let page = &mut histogram.0.as_flattened_mut()[octave as usize];
        if *page == 0 {
            *page = self.add_page();
        }
        let count = &mut self.pages[*page as usize - 1][bucket];
        *count = count.wrapping_add(1);
        if *count == 0 {
            self.carry(*page, bucket);
        }
    }

    #[cold]
    fn carry(&mut self, page: u32, bucket: usize) {
        self.carries.push((page, bucket));
    }

    #[cold]
    fn add_page(&mut self) -> u32 {
        self.pages.push([0; BUCKETS]);
        self.pages.len() as u32
    }

    /// Gives `add` the number and the count of each bucket that has any. A number may come twice.
    pub fn spill(&self, histogram: &Histogram, mut add: impl FnMut(u16, u64)) {
        for (octave, &page) in histogram.0.as_flattened().iter().enumerate() {
            if page == 0 {
                continue;
            }
            let number = |bucket| (octave * BUCKETS + bucket) as u16;
            for (bucket, &count) in self.pages[page as usize - 1].iter().enumerate() {
                if count > 0 {
                    add(number(bucket), count.into());
                }
            }
            for &(carried, bucket) in &self.carries {
                if carried == page {
                    add(number(bucket), 1 << 32);
                }
            }
        }
    }
}

/// The value that stands for a bucket.
fn middle(number: u16) -> u64 {
    let (octave, bucket) =
        ((usize::from(number) / BUCKETS).min(OCTAVES - 2), usize::from(number) % BUCKETS);
    match octave.checked_sub(1) {
        None => bucket as u64,
        Some(shift) => (((BUCKETS + bucket) as u64) << shift) + (1 << shift) / 2,
    }
}

/// How often each duration occurred.
#[derive(Default)]
pub(crate) struct Distribution(BTreeMap<u64, u64>);

impl Distribution {
    /// Adds to the bucket with this number.
    pub fn add(&mut self, number: u16, count: u64) {
        let sum = self.0.entry(middle(number)).or_default();
        *sum = sum.saturating_add(count);
    }

    /// Each duration with its count, the shortest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(&duration, &count)| (duration, count))
    }

    pub fn count(&self) -> u64 {
        self.0.values().copied().fold(0, u64::saturating_add)
    }

    /// Of `n` sorted durations, the one at index `n * percent / 100`, as `llvm-xray account` picks it.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = self.count().saturating_mul(percent) / 100;
        let mut seen = 0_u64;
        for (&value, &count) in &self.0 {
            seen = seen.saturating_add(count);
            if seen > rank {
                return Some(value);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_of_value_comes_back_within_one_percent() {
        let edges = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, 3 << bit >> 1]);
        for value in edges.chain(0..300) {
            let mut pages = Pages::default();
            let mut histogram = Histogram::zeroed();
            let mut distribution = Distribution::default();
            pages.record(&mut histogram, value);
            pages.spill(&histogram, |number, count| distribution.add(number, count));
            assert!(distribution.percentile(50).unwrap().abs_diff(value) <= value / 100, "{value}");
        }
    }
}
