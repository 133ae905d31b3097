//! The blocks that the watcher changes after it has published them.
//!
//! It alone writes them. The length and the checksum change by one store, after the payload, so a block that
//! only grows is sound at every instant. One that is begun anew is torn meanwhile, and its forerunner is not.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use fdr_core::Ticks;
use fdr_core::block::{self, BlockKind};
use fdr_core::watched::{Hasher, Rewritten};
use zerocopy::{FromBytes, IntoBytes};

use super::tables::{Block, SPARE, Tables};
use crate::append::shared;
use crate::arch::PAGE;

const FRONT_WORDS: usize = size_of::<Rewritten>() / 8;
const UNTIL: usize = 2;
const LEN_AND_CHECKSUM: usize = 3;
/// How often a copy looks for a block that is not torn.
const ATTEMPTS: usize = 4;

/// Blocks of one kind that are used in turn.
pub struct Series<'a> {
    tables: Tables<'a>,
    kind: BlockKind,
    most: usize,
    blocks: Vec<Block<'a>>,
    /// The index of the one that is being written.
    current: usize,
    front: Rewritten,
    hasher: Hasher,
}

impl<'a> Series<'a> {
    /// One of at `most` blocks, which is two or more.
    pub fn new(tables: Tables<'a>, kind: BlockKind, most: usize) -> Series<'a> {
        let (front, hasher) = Default::default();
        Series { tables, kind, most, blocks: Vec::new(), current: 0, front, hasher }
    }

    /// The bytes that can still be appended.
    pub fn room(&self) -> usize {
        let Some(block) = self.blocks.get(self.current) else { return 0 };
        size_of_val(block.body) - size_of::<Rewritten>() - self.front.len.get() as usize
    }

    /// Goes on to the next block, with room for `len` bytes.
    pub fn begin(&mut self, since: Ticks, len: usize) -> io::Result<()> {
        let next = if self.blocks.is_empty() { 0 } else { (self.current + 1) % self.most };
        let needed = size_of::<Rewritten>() + len;
        if self.blocks.get(next).is_none_or(|block| size_of_val(block.body) < needed) {
            let outgrown = self.blocks.get(next).copied();
            // Space is never freed, so it grows by doubling.
            let size = outgrown.map_or(needed, |block| needed.max(2 * size_of_val(block.body)));
            match self.tables.claim(self.kind, size.next_multiple_of(PAGE / 4)) {
                Ok(new) if next == self.blocks.len() => self.blocks.push(new),
                Ok(new) => self.blocks[next] = new,
                Err(error) => return Err(error),
            }
            if let Some(block) = outgrown {
                block.publish_as(SPARE);
            }
        }
        self.current = next;
        self.front = Rewritten {
            serial: self.front.serial + 1,
            since: since.0.into(),
            ..Rewritten::default()
        };
        self.hasher = self.front.hasher();
        shared::store_bytes(self.blocks[next].body, self.front.as_bytes());
        Ok(())
    }

    /// Adds whole words, for which there is room, and says that the block is complete `until` then.
    pub fn append(&mut self, bytes: &[u8], until: Ticks) {
        let Some(block) = self.blocks.get(self.current) else { return };
        shared::store_bytes(&block.body[FRONT_WORDS + self.front.len.get() as usize / 8..], bytes);
        self.hasher.update(bytes);
        self.front.len += bytes.len() as u32;
        let checksum = self.hasher.clone().finalize();
        // Both pair with the loads in `sound_copy`.
        block.body[LEN_AND_CHECKSUM]
            .store(u64::from(checksum) << 32 | u64::from(self.front.len.get()), Release);
        block.body[UNTIL].store(until.0, Release);
        block.publish();
    }

    /// Makes `bytes` the latest block.
    pub fn replace(&mut self, bytes: &[u8], until: Ticks) -> io::Result<()> {
        self.begin(Ticks(0), bytes.len())?;
        self.append(bytes, until);
        Ok(())
    }
}

/// The part of a block's body that is in use, unless it is torn.
fn sound_copy(block: Block<'_>) -> Option<Vec<u64>> {
    let (front, rest) = block.body.split_at_checked(FRONT_WORDS)?;
    // These pair with the stores in `append`, and go in the other order.
    let (until, last) = (front[UNTIL].load(Acquire), front[LEN_AND_CHECKSUM].load(Acquire));
    let payload = rest.get(..last as u32 as usize / 8)?;
    let mut words = Vec::new();
    words.try_reserve_exact(FRONT_WORDS + payload.len()).ok()?;
    words.extend([front[0].load(Relaxed), front[1].load(Relaxed), until, last]);
    words.extend(payload.iter().map(|word| word.load(Relaxed)));
    Rewritten::of(words.as_bytes()).is_some().then_some(words)
}

pub fn is_rewritten(kind: BlockKind) -> bool {
    [BlockKind::WAITS, BlockKind::LIVES, BlockKind::CALLERS, BlockKind::RUN].contains(&kind)
}

/// Writes what a copy of the log from `since` on needs of them.
pub fn write(tables: Tables<'_>, since: Ticks, out: &mut dyn io::Write) -> io::Result<()> {
    let serial = |words: &Vec<u64>| {
        Rewritten::read_from_prefix(words.as_bytes()).map_or(0, |(own, _)| own.serial.get())
    };
    // The Waits come after the Lives, and so reach at least as far.
    for kind in [BlockKind::LIVES, BlockKind::CALLERS, BlockKind::RUN] {
        let is_needed = kind != BlockKind::RUN || since == Ticks(0);
        // The watcher may tear one block after the other while they are copied.
        let latest = || tables.of_kind(kind).filter_map(sound_copy).max_by_key(serial);
        if is_needed && let Some(latest) = (0..ATTEMPTS).find_map(|_| latest()) {
            out.write_all(&block::sealed(kind, &[latest.as_bytes()]))?;
        }
    }
    for block in tables.of_kind(BlockKind::WAITS) {
        if block.front::<Rewritten>().until.get() >= since.0
            && let Some(words) = sound_copy(block)
        {
            out.write_all(&block::sealed(BlockKind::WAITS, &[words.as_bytes()]))?;
        }
    }
    Ok(())
}
