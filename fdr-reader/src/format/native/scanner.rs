//! Walks sealed blocks, and finds the way back to them after damage.

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::closed;
use fdr_core::header::{Header, MAGIC, VERSION};
use fdr_core::table::End;

use super::raw_log::{BlockRef, Front, RawLog};
use crate::error::Result;
use crate::io::Input;

/// Which checksums a scan verifies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verify {
    /// Buffers are taken on trust, since the first pass reads them anyway.
    Tables,
    /// This finds the sound blocks that a wrong length would hide.
    All,
}

/// How a walk over blocks went.
#[derive(Default)]
pub(super) struct Findings {
    pub end: Option<End>,
    /// The bytes that were skipped between sound blocks.
    pub damaged_bytes: u64,
    /// Where the first of them is.
    pub first_damage: u64,
    /// Some of them are not just one buffer.
    pub damaged_tables: bool,
    /// Bytes were skipped after the last sound block.
    pub ends_in_damage: bool,
}

impl Findings {
    /// Notes damage from `start`, where `prefix` stands, up to a sound block at `end`.
    fn add_damage(&mut self, prefix: BlockHeader, start: u64, end: u64) {
        let len = end - start;
        let is_one_buffer = prefix.kind == BlockKind::BUFFER && u64::from(prefix.len.get()) == len;
        if !is_one_buffer {
            self.damaged_tables = true;
        }
        if self.damaged_bytes == 0 {
            self.first_damage = start;
        }
        self.damaged_bytes += len;
    }
}

pub(super) struct Scanner<'a> {
    input: &'a Input,
    verify: Verify,
    /// Bytes that may still be read for blocks that then fail, so that a search cannot go quadratic.
    allowance: u64,
    /// The last block that was verified.
    block: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(input: &'a Input, verify: Verify) -> Self {
        let allowance = input.len.saturating_mul(16).max(16 << 20);
        Scanner { input, verify, allowance, block: Vec::new() }
    }

    /// Adds the blocks from `offset` up to an End block, another header or the end of the file.
    pub fn add_blocks(&mut self, log: &mut RawLog, offset: &mut u64) -> Result<Findings> {
        let mut findings = Findings::default();
        let mut damage = None;
        while *offset < self.input.len && findings.end.is_none() {
            let front: Front = self.input.padded(*offset)?;
            let prefix = front.header.block;
            if prefix.len.get().to_le_bytes() == MAGIC[..4] && self.is_at_header(*offset)? {
                break;
            }
            let block = BlockRef { input: log.input, len: prefix.len.get(), offset: *offset };
            if !self.add_block(log, &front, block)? {
                damage.get_or_insert((prefix, *offset));
                *offset = self.next_candidate(*offset + 8)?;
                continue;
            }
            if let Some((prefix, start)) = damage.take() {
                findings.add_damage(prefix, start, *offset);
            }
            if prefix.kind == BlockKind::END {
                findings.end = closed::end(&self.block);
            }
            *offset += u64::from(block.len);
        }
        findings.ends_in_damage = damage.is_some();
        Ok(findings)
    }

    /// Gives false if the block is not sound.
    fn add_block(&mut self, log: &mut RawLog, front: &Front, block: BlockRef) -> Result<bool> {
        let prefix = &front.header.block;
        let len = u64::from(block.len);
        if !prefix.is_plausible() || len > self.input.len - block.offset || len > self.allowance {
            return Ok(false);
        }
        let is_buffer = prefix.kind == BlockKind::BUFFER;
        if !is_buffer || self.verify == Verify::All {
            self.block.resize(len as usize, 0);
            self.input.read(block.offset, &mut self.block)?;
            if !prefix.verifies(&self.block[size_of::<BlockHeader>()..]) {
                self.allowance -= len;
                return Ok(false);
            }
        }
        if is_buffer {
            return Ok(log.add_buffer(front, block));
        }
        log.add_table(prefix.kind, block);
        Ok(true)
    }

    /// Where the next header is from `offset` on, or the end of the file.
    pub fn next_header(&self, mut offset: u64) -> Result<u64> {
        while offset < self.input.len && !self.is_at_header(offset)? {
            offset = self.next_candidate(offset + 8)?;
        }
        Ok(offset)
    }

    fn is_at_header(&self, offset: u64) -> Result<bool> {
        let header: Header = self.input.padded(offset)?;
        Ok(header.magic == MAGIC && header.version.get() == VERSION)
    }

    /// The next multiple of 8 at which a block or a header could start, or the end of the file.
    fn next_candidate(&self, mut offset: u64) -> Result<u64> {
        const STEP: usize = 512;
        while offset < self.input.len {
            let words: [[u8; 8]; STEP + 1] = self.input.padded(offset)?;
            let starts = |pair: &[[u8; 8]]| pair[0] == MAGIC || pair[1][..2] == BlockHeader::MARK;
            if let Some(index) = words.windows(2).position(starts) {
                return Ok(offset + 8 * index as u64);
            }
            offset += 8 * STEP as u64;
        }
        Ok(self.input.len)
    }
}
