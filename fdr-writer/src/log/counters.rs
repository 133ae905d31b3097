//! Exact call counts, beside the ring.
//!
//! Each thread has a Counters block that only it adds to, so counting is one plain increment. The block
//! stays with the seat, or with the member for a thread that has no seat. When such blocks have used up
//! their share of the tables, further threads add to one shared block with a locked increment.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use fdr_core::FunctionId;
use fdr_core::block::BlockKind;

use super::mapped::Mapped;
use super::tables::{Block, Tables};

/// The counters that a thread adds to.
#[derive(Clone, Copy)]
pub struct ThreadCounters<'a> {
    /// Indexed by function id. The count for id 0 is set when a switch wants the thread's attention,
    /// and the word before it counts filtered events.
    pub counts: &'a [AtomicU64],
    pub is_shared: bool,
}

/// The body of a Counters block: filtered events, then a count for each id.
#[derive(Clone, Debug, Default)]
pub struct Counts(pub Vec<u64>);

impl Counts {
    fn sum<'a>(blocks: impl Iterator<Item = Block<'a>>) -> Counts {
        let mut sums: Vec<u64> = Vec::new();
        for block in blocks {
            sums.resize(sums.len().max(block.body.len()), 0);
            for (sum, count) in sums.iter_mut().zip(block.body) {
                // Each count stands alone.
                *sum = sum.wrapping_add(count.load(Relaxed));
            }
        }
        Counts(sums)
    }

    /// What has been counted since `earlier`.
    pub fn since(&self, earlier: &Counts) -> Counts {
        let earlier = earlier.0.iter().chain(std::iter::repeat(&0));
        Counts(self.0.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then)).collect())
    }

    /// The calls of all functions.
    pub fn calls(&self) -> u64 {
        self.0.iter().skip(2).fold(0, |sum, &count| sum.saturating_add(count))
    }
}

/// A log's counters.
#[derive(Clone, Copy)]
pub struct Counters<'a>(pub(super) &'a Mapped);

impl<'a> Counters<'a> {
    /// The highest id. One is in use only after this count has covered it, so it orders nothing.
    fn last_id(self) -> u32 {
        self.0.control().functions.load(Relaxed)
    }

    /// The counts of the block at the offset in `link`, if it has one for `function`.
    fn linked(self, link: &AtomicU64, function: FunctionId) -> Option<&'a [AtomicU64]> {
        // Pairs with the store in `add_linked`. The first block holds the options, so zero is none.
        let block = Tables(self.0).at(link.load(Acquire) as usize)?;
        let counts = block.body.get(1..)?;
        let counts = counts.get(..=FunctionId::MAX.0 as usize).unwrap_or(counts);
        (block.kind == BlockKind::COUNTERS && counts.len() > function.0 as usize).then_some(counts)
    }

    fn add_linked(self, link: &AtomicU64, function: FunctionId) -> Option<&'a [AtomicU64]> {
        let block = Tables(self.0).claim(BlockKind::COUNTERS, self.block_len()).ok()?;
        block.publish();
        // Pairs with the load in `linked`.
        link.store(block.offset as u64, Release);
        self.linked(link, function)
    }

    /// The size of a new block. The slack makes regrowth rare and keeps threads off each other's cache lines.
    fn block_len(self) -> usize {
        let functions = self.last_id() as usize;
        8 * (functions + functions / 4 + 32)
    }

    fn private(self, link: &AtomicU64, function: FunctionId) -> Option<&'a [AtomicU64]> {
        if let Some(counts) = self.linked(link, function) {
            return Some(counts);
        }
        let share = self.0.geometry.tables_len as u64 / 2;
        let len = self.block_len() as u64;
        let take = |used: u64| used.checked_add(len).filter(|&used| used <= share);
        // Only a limit.
        self.0.control().counters.private_bytes.fetch_update(Relaxed, Relaxed, take).ok()?;
        self.add_linked(link, function)
    }

    /// Counters with one for `function`: if possible the caller's own, whose offset it keeps in `link`.
    /// Signal-safe.
    pub fn for_thread(self, link: &AtomicU64, function: FunctionId) -> Option<ThreadCounters<'a>> {
        // An id from an earlier recording may be in flight, and must not make blocks without end.
        if function.0 > self.last_id() {
            return None;
        }
        if let Some(counts) = self.private(link, function) {
            return Some(ThreadCounters { counts, is_shared: false });
        }
        Some(ThreadCounters { counts: self.shared(function)?, is_shared: true })
    }

    /// The shared counts, grown if need be. They are made ahead of need, while the disk has room.
    pub fn shared(self, function: FunctionId) -> Option<&'a [AtomicU64]> {
        let link = &self.0.control().counters.shared;
        self.linked(link, function).or_else(|| self.add_linked(link, function))
    }

    /// Counts a call of a thread that has no counters. Calls no library; signal-safe.
    pub fn count_shared(self, function: FunctionId) {
        let shared = self.linked(&self.0.control().counters.shared, function);
        let count = shared.and_then(|counts| counts.get(function.0 as usize));
        // Counts order nothing.
        count.unwrap_or(&self.0.totals().uncounted_calls).fetch_add(1, Relaxed);
    }

    /// Sends each thread's next entry to the slow path.
    pub fn call_for_attention(self) {
        for block in Tables(self.0).of_kind(BlockKind::COUNTERS) {
            if let Some(attention) = block.body.get(1) {
                // Pairs with the swap in `switching::follow_outside`.
                attention.store(1, SeqCst);
            }
        }
    }

    /// The part of the counts that has been cleared. Read it before [`counted`](Self::counted).
    pub fn cleared(self) -> Counts {
        Counts::sum(Tables(self.0).of_kind(BlockKind::BASELINE))
    }

    /// Everything counted since the recording began.
    pub fn counted(self) -> Counts {
        let mut counted = Counts::sum(Tables(self.0).of_kind(BlockKind::COUNTERS));
        counted.0.truncate(self.last_id() as usize + 2);
        if let Some(attention) = counted.0.get_mut(1) {
            *attention = 0;
        }
        counted
    }

    /// What has been counted since the last clearing.
    pub fn current(self) -> Counts {
        let cleared = self.cleared();
        self.counted().since(&cleared)
    }

    /// The Baseline block at the offset in `link`, which is made with at least `words` if there is none.
    fn baseline(self, link: &AtomicU64, words: usize) -> io::Result<Block<'a>> {
        let tables = Tables(self.0);
        // Both loads pair with the exchange.
        if link.load(Acquire) == 0 {
            let block = tables.claim(BlockKind::BASELINE, self.block_len().max(8 * words))?;
            block.publish();
            // If another process was first, this block stays all zeros.
            let _ = link.compare_exchange(0, block.offset as u64, Release, Relaxed);
        }
        match tables.at(link.load(Acquire) as usize) {
            Some(block) if block.kind == BlockKind::BASELINE => Ok(block),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Starts the counts over. They belong to their threads, so rather than being zeroed they get a
    /// baseline that readers subtract.
    ///
    /// Processes may do this at the same time, so each count has one word that is only ever raised.
    /// The Baseline blocks form a chain, linked through their counts for id 0, in which each block
    /// has the ids that the earlier ones are too short for.
    pub(super) fn clear(self) -> io::Result<()> {
        let Counts(counted) = self.counted();
        let mut link = &self.0.control().baseline;
        let mut done = 0;
        while done < counted.len() {
            let block = self.baseline(link, counted.len())?;
            if block.body.len() <= done.max(1) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            for (base, &count) in block.body.iter().zip(&counted).skip(done) {
                // A reader in between sees some of them cleared.
                base.fetch_max(count, Relaxed);
            }
            link = &block.body[1];
            done = block.body.len();
        }
        Ok(())
    }
}
