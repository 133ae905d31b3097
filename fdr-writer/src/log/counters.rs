//! Exact call counts, beside the ring.
//!
//! Each thread has a *lane*, a Counters block that only it adds to, so counting is one plain
//! increment. A lane stays with the seat, or with the place of a thread that has no seat. When lanes have used up their share
//! of the tables, further threads add to one shared lane with a locked increment.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use fdr_core::FunctionId;
use fdr_core::block::BlockKind;
use fdr_core::header::Header;

use super::Log;
use super::tables::Block;

#[repr(C)]
pub(super) struct Cursors {
    private_bytes: AtomicU64,
    shared_lane: AtomicU64,
}

/// A Counters block.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    /// Indexed by function id. The count for id 0 is set when a command wants the thread's attention,
    /// and the word before it counts filtered events.
    pub counts: &'a [AtomicU64],
    pub is_shared: bool,
}

/// The body of a Counters block: filtered events, then a count for each id.
#[derive(Clone, Debug, Default)]
pub struct Counts(pub Vec<u64>);

impl Counts {
    fn add(&mut self, block: Block<'_>, operation: fn(u64, u64) -> u64) {
        self.0.resize(self.0.len().max(block.body.len()), 0);
        // Each count stands alone.
        self.0
            .iter_mut()
            .zip(block.body)
            .for_each(|(sum, count)| *sum = operation(*sum, count.load(Relaxed)));
    }

    /// What has been counted since `earlier`.
    pub fn since(&self, earlier: &Counts) -> Counts {
        let earlier = earlier.0.iter().chain(std::iter::repeat(&0));
        Counts(self.0.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then)).collect())
    }
}

impl Log {
    /// The lane at an offset that `publish_lane` stored, if it has a count for `function`.
    fn lane_at(
        &self,
        offset: &AtomicU64,
        function: FunctionId,
        is_shared: bool,
    ) -> Option<Lane<'_>> {
        // Pairs with the store in `publish_lane`. The first block is never a lane, so zero is none.
        let block = self
            .block_at(offset.load(Acquire) as usize)
            .filter(|block| block.kind == BlockKind::COUNTERS)?;
        let counts = block.body.get(1..)?;
        let counts = counts.get(..=FunctionId::MAX.0 as usize).unwrap_or(counts);
        (counts.len() > function.0 as usize).then_some(Lane { counts, is_shared })
    }

    fn publish_lane(&self, offset: &AtomicU64, bytes: usize) -> Option<()> {
        let block = self.claim_block(BlockKind::COUNTERS, bytes).ok()?;
        block.publish();
        // Pairs with the load in `lane_at`.
        offset.store(block.offset as u64, Release);
        Some(())
    }

    /// The size of a new lane. The slack makes regrowth rare and keeps lanes off each other's cache lines.
    fn lane_bytes(&self) -> usize {
        // An id is in use only after this count has covered it.
        let functions = self.control().functions.load(Relaxed) as usize;
        8 * (functions + functions / 4 + 32)
    }

    /// A lane with a count for `function`: if possible the caller's own, whose offset it keeps in `own`.
    /// Signal-safe.
    pub fn lane(&self, own: &AtomicU64, function: FunctionId) -> Option<Lane<'_>> {
        let private = || {
            self.lane_at(own, function, false).or_else(|| {
                let (bytes, share) = (self.lane_bytes(), self.geometry.tables_len as u64 / 2);
                let fits = |used: u64| Some(used + bytes as u64).filter(|&used| used <= share);
                // Only a budget.
                self.control().counters.private_bytes.fetch_update(Relaxed, Relaxed, fits).ok()?;
                self.publish_lane(own, bytes)?;
                self.lane_at(own, function, false)
            })
        };
        // An id from an earlier recording may be in flight, and must not make lanes without end.
        (function.0 <= self.control().functions.load(Relaxed))
            .then(|| private().or_else(|| self.shared_lane(function)))?
    }

    /// The shared lane, grown if need be. It is made ahead of need, while the disk has room.
    pub fn shared_lane(&self, function: FunctionId) -> Option<Lane<'_>> {
        let offset = &self.control().counters.shared_lane;
        self.lane_at(offset, function, true).or_else(|| {
            self.publish_lane(offset, self.lane_bytes())?;
            self.lane_at(offset, function, true)
        })
    }

    /// Counts a call of a thread that has no lane. Calls no library; signal-safe.
    pub fn count_without_lane(&self, function: FunctionId) {
        let shared = self.lane_at(&self.control().counters.shared_lane, function, true);
        let count = shared.and_then(|lane| lane.counts.get(function.0 as usize));
        // Counts order nothing.
        count.unwrap_or(&self.totals().uncounted_calls).fetch_add(1, Relaxed);
    }

    /// Sends each thread's next entry to the slow path.
    pub(super) fn call_for_attention(&self) {
        for attention in self.blocks(BlockKind::COUNTERS).filter_map(|lane| lane.body.get(1)) {
            // Pairs with the swap in `Session::follow_commands`.
            attention.store(1, SeqCst);
        }
    }

    /// Everything counted since the recording began, and the part of it that has been cleared.
    pub fn counts(&self) -> (Counts, Counts) {
        let (mut counted, mut cleared) = (Counts::default(), Counts::default());
        self.blocks(BlockKind::BASELINE).for_each(|block| cleared.add(block, u64::wrapping_add));
        self.blocks(BlockKind::COUNTERS).for_each(|block| counted.add(block, u64::wrapping_add));
        counted.0.truncate(self.control().functions.load(Relaxed) as usize + 2);
        if let Some(attention) = counted.0.get_mut(1) {
            *attention = 0;
        }
        (counted, cleared)
    }

    /// The Baseline block at the offset in `link`, which is made with at least `words` if there is none.
    fn baseline(&self, link: &AtomicU64, words: usize) -> io::Result<Block<'_>> {
        // Pairs with the exchange below.
        if link.load(Acquire) == 0 {
            let block = self.claim_block(BlockKind::BASELINE, self.lane_bytes().max(8 * words))?;
            block.publish();
            // If another process was first, this block stays all zeros.
            let _ = link.compare_exchange(0, block.offset as u64, Release, Relaxed);
        }
        let block = self.block_at(link.load(Acquire) as usize);
        block
            .filter(|block| block.kind == BlockKind::BASELINE)
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Starts counts, totals and records over. Lanes belong to their threads, so rather than being
    /// zeroed they get a baseline that readers subtract.
    ///
    /// Processes may do this at the same time, so each count has one word that is only ever raised.
    /// The Baseline blocks form a chain, linked through their counts for id 0, in which each block
    /// has the ids that the earlier ones are too short for.
    pub fn clear(&self) -> io::Result<()> {
        let (counted, _) = self.counts();
        let (mut link, mut done) = (&self.control().baseline, 0);
        while done < counted.0.len() {
            let block = self.baseline(link, counted.0.len())?;
            if block.body.len() <= done.max(1) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            // None of these orders anything: a reader in between sees some of them cleared.
            for (base, &count) in block.body.iter().zip(&counted.0).skip(done) {
                base.fetch_max(count, Relaxed);
            }
            (link, done) = (&block.body[1], block.body.len());
        }
        let now = self.clock.now().0;
        self.window_start().fetch_max(now, Relaxed);
        self.header_word(offset_of!(Header, cleared_at)).fetch_max(now, Relaxed);
        let totals = self.totals();
        for total in [
            &totals.lost_events,
            &totals.overwritten_events,
            &totals.uncounted_calls,
            &totals.skipped_triggers,
        ] {
            total.store(0, Relaxed);
        }
        Ok(())
    }
}
