//! The compilers' line counters, which a process has on pages of the log.
//!
//! Compiled code adds to a counter with no lock, so each process holds a LineCounts block of its own for each
//! object. Only the sum matters, so a block passes from a process that has ended to the next, and an object has only
//! as many as processes have used it at once.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::block::{self, BlockKind};
use fdr_core::lines::{LineCounts, Lines};
use fdr_core::table::Span;
use zerocopy::IntoBytes;

use super::mapped::Mapped;
use super::tables::{Block, Tables, span_after};
use crate::append::shared;
use crate::arch::PAGE;
use crate::sys::identity::Owner;

/// Once LineCounts blocks take this part of the tables, processes share the ones that there are.
const TABLES_DIVISOR: usize = 2;

/// A LineCounts, a LineBaseline or a LineForks block. None of its words orders anything: each count stands alone, and two
/// processes that both took a block would only race as threads do.
#[derive(Clone, Copy)]
pub struct CountsBlock<'a> {
    key: u64,
    unfinished: &'a AtomicU64,
    /// An [`Owner`], or zero.
    owner: &'a AtomicU64,
    /// In a LineCounts block, these start a page, and the rest of their last page is the block's too.
    pub counts: &'a [AtomicU64],
}

impl<'a> CountsBlock<'a> {
    fn of(block: Block<'a>) -> Option<Self> {
        let [_, _, unfinished, owner] = block.body.first_chunk()?;
        let LineCounts { key, counts, .. } = block.front();
        let start = counts.offset.get() as usize / 8;
        let counts = block.body.get(start..)?.get(..counts.len.get() as usize / 8)?;
        Some(CountsBlock { key: key.get(), unfinished, owner, counts })
    }

    fn try_take(self, me: Owner) -> bool {
        let owner = self.owner.load(Relaxed);
        // One of this process's own is from before an `exec`, or of another copy of the object.
        let is_free = owner == 0 || owner == me.0 || Owner(owner).is_gone(me);
        is_free && self.owner.compare_exchange(owner, me.0, Relaxed, Relaxed).is_ok()
    }

    /// Says that the process has stopped counting here, with no call left halfway.
    pub fn finish(self) {
        let _ = self.unfinished.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
    }

    /// Says that its counts may not add up, whatever happens later.
    pub fn unsettle(self) {
        self.unfinished.fetch_add(1, Relaxed);
    }

    /// Lets another process have it.
    pub fn release(self, me: Owner) {
        let _ = self.owner.compare_exchange(me.0, 0, Relaxed, Relaxed);
    }
}

/// A block that a process counts in.
#[derive(Clone, Copy)]
pub enum Taken<'a> {
    Own(CountsBlock<'a>),
    /// There was no room for another.
    Shared(CountsBlock<'a>),
}

/// The counts of one object.
#[derive(Clone, Default)]
struct Sum {
    unfinished: u64,
    counts: Vec<u64>,
}

/// The line counts of every object, by key.
#[derive(Clone, Default)]
pub struct LineSums(BTreeMap<u64, Sum>);

impl LineSums {
    /// It can be large, and is made at the exit of a program that may have run out of memory.
    fn of<'a>(
        blocks: impl Iterator<Item = CountsBlock<'a>>,
        combine: fn(u64, u64) -> u64,
    ) -> io::Result<LineSums> {
        let mut sums = BTreeMap::<u64, Sum>::new();
        for block in blocks {
            let sum = sums.entry(block.key).or_default();
            sum.unfinished = sum.unfinished.saturating_add(block.unfinished.load(Relaxed));
            if let Some(more) = block.counts.len().checked_sub(sum.counts.len()) {
                sum.counts.try_reserve_exact(more)?;
                sum.counts.resize(block.counts.len(), 0);
            }
            for (sum, count) in sum.counts.iter_mut().zip(block.counts) {
                *sum = combine(*sum, count.load(Relaxed));
            }
        }
        Ok(LineSums(sums))
    }

    /// Writes what has been counted since `earlier`, as a sealed block for each object.
    pub fn write_since(&self, earlier: &LineSums, out: &mut dyn Write) -> io::Result<()> {
        for (&key, sum) in &self.0 {
            let mut counts = sum.counts.clone();
            let before = earlier.0.get(&key).map_or(&[][..], |before| &before.counts);
            for (count, before) in counts.iter_mut().zip(before) {
                *count = count.saturating_sub(*before);
            }
            let front = LineCounts {
                key: key.into(),
                counts: span_after::<LineCounts>(counts.as_bytes().len()),
                unfinished: sum.unfinished.into(),
                owner: 0.into(),
            };
            out.write_all(&block::sealed(
                BlockKind::LINE_COUNTS,
                &[front.as_bytes(), counts.as_bytes()],
            ))?;
        }
        Ok(())
    }
}

/// A log's line counters.
#[derive(Clone, Copy)]
pub struct LineTables<'a>(pub(super) &'a Mapped);

impl<'a> LineTables<'a> {
    fn blocks(self, kind: BlockKind) -> impl Iterator<Item = CountsBlock<'a>> {
        Tables(self.0).of_kind(kind).filter_map(CountsBlock::of)
    }

    /// Whether any object has some.
    pub fn is_empty(self) -> bool {
        Tables(self.0).of_kind(BlockKind::LINES).next().is_none()
    }

    /// Adds a Lines block, unless the log has it.
    pub fn describe(self, front: &Lines, rest: &[u8]) -> io::Result<()> {
        let tables = Tables(self.0);
        if !tables.of_kind(BlockKind::LINES).any(|block| block.front::<Lines>().key == front.key) {
            tables.add(BlockKind::LINES, front, rest)?;
        }
        Ok(())
    }

    /// Finds the calling process a block for an object. Signal-safe.
    pub fn take(self, lines: &Lines, me: Owner) -> io::Result<Taken<'a>> {
        let len = lines.counters.get() as usize;
        let mut bytes = 0;
        let mut busy = None;
        let mut free = None;
        for block in self.blocks(BlockKind::LINE_COUNTS) {
            bytes += size_of_val(block.counts).next_multiple_of(PAGE) + PAGE;
            if block.key != lines.key.get() || block.counts.len() != len {
                continue;
            }
            if block.try_take(me) {
                free = Some(block);
                break;
            }
            busy = Some(block);
        }
        let has_room = bytes < self.0.geometry.tables_len / TABLES_DIVISOR;
        let taken = match (free, busy) {
            (Some(free), _) => Taken::Own(free),
            (None, None) => Taken::Own(self.add_pages(lines, me)?),
            (None, Some(busy)) if has_room => {
                self.add_pages(lines, me).map_or(Taken::Shared(busy), Taken::Own)
            }
            (None, Some(busy)) => Taken::Shared(busy),
        };
        let (Taken::Own(block) | Taken::Shared(block)) = taken;
        block.unfinished.fetch_add(1, Relaxed);
        Ok(taken)
    }

    fn add_pages(self, lines: &Lines, me: Owner) -> io::Result<CountsBlock<'a>> {
        let len = 8 * lines.counters.get() as usize;
        let room = size_of::<LineCounts>() + PAGE + len.next_multiple_of(PAGE);
        let block = Tables(self.0).claim(BlockKind::LINE_COUNTS, room)?;
        let body = block.body.as_ptr().addr();
        let offset = (body + size_of::<LineCounts>()).next_multiple_of(PAGE) - body;
        let counts = Span { offset: (offset as u32).into(), len: (len as u32).into() };
        let front = LineCounts { key: lines.key, counts, unfinished: 0.into(), owner: me.0.into() };
        Self::publish(block, &front)
    }

    fn publish(block: Block<'a>, front: &LineCounts) -> io::Result<CountsBlock<'a>> {
        shared::store_bytes(block.body, front.as_bytes());
        block.publish();
        CountsBlock::of(block).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The part of the counts that has been cleared. Read it before [`counted`](Self::counted).
    pub fn cleared(self) -> io::Result<LineSums> {
        LineSums::of(self.blocks(BlockKind::LINE_BASELINE), u64::max)
    }

    /// Everything counted since the recording began.
    pub fn counted(self) -> io::Result<LineSums> {
        LineSums::of(self.blocks(BlockKind::LINE_COUNTS), u64::wrapping_add)
    }

    /// Starts the counts over, by raising a baseline. Processes that do so at once may each add one, of which
    /// readers take the highest.
    pub(super) fn clear(self) -> io::Result<()> {
        for (key, sum) in self.counted()?.0 {
            let baseline = self.only_block(BlockKind::LINE_BASELINE, key, sum.counts.len())?;
            for (base, count) in baseline.counts.iter().zip(sum.counts) {
                base.fetch_max(count, Relaxed);
            }
        }
        Ok(())
    }

    /// Adds to an object's counts of a kind that all processes share. Signal-safe.
    pub fn add(self, kind: BlockKind, lines: &Lines, counts: &[u64]) -> io::Result<()> {
        let block = self.only_block(kind, lines.key.get(), counts.len())?;
        for (sum, &count) in block.counts.iter().zip(counts) {
            if count != 0 {
                sum.fetch_add(count, Relaxed);
            }
        }
        Ok(())
    }

    /// An object's block of such a kind, which is added if there is none.
    fn only_block(self, kind: BlockKind, key: u64, counters: usize) -> io::Result<CountsBlock<'a>> {
        if let Some(known) = self.blocks(kind).find(|block| block.key == key) {
            return Ok(known);
        }
        let block = Tables(self.0).claim(kind, size_of::<LineCounts>() + 8 * counters)?;
        let counts = span_after::<LineCounts>(8 * counters);
        Self::publish(block, &LineCounts { key: key.into(), counts, ..LineCounts::default() })
    }
}
