//! Walks sealed blocks, and finds the way back to them after damage.

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::header::{Header, MAGIC, VERSION};
use fdr_core::table::End;
use zerocopy::FromBytes;

use super::{BlockRef, Front, Input, RawLog};
use crate::Result;
use crate::model::caveat::CaveatKind;

const HEADER_LEN: u64 = size_of::<Header>() as u64;

/// Finds the recordings in a closed log. Unless `careful`, it takes buffers on trust while all is well.
pub(super) fn scan(input: &Input, number: u32, careful: bool) -> Result<Vec<RawLog>> {
    let mut scanner = Scanner::new(input, number, careful);
    let (mut parts, mut offset) = (Vec::new(), 0);
    loop {
        let mut header: Header = input.padded(offset)?;
        let intact = header.checksum.get() == header.checksum();
        let len = u64::from(header.len.get()).next_multiple_of(8).max(HEADER_LEN);
        offset += if intact { len } else { HEADER_LEN };
        header.layout = Header::CLOSED;
        let mut part = RawLog::new(header, number);
        let found = scanner.blocks(&mut part, &mut offset)?;
        if !careful && found.damaged_bytes > 0 {
            return scan(input, number, true);
        }
        if !intact {
            repair_header(input, &mut part);
        }
        found.explain(input, &mut part);
        let end = offset;
        while offset < input.len && !starts_recording(input, offset)? {
            offset = scanner.next_candidate(offset + 8)?;
        }
        if offset > end {
            let len = offset.min(input.len) - end;
            let what = format_args!("has {len} bytes from byte {end} that belong to no recording");
            part.warn(CaveatKind::Damaged, input, what);
        }
        parts.push(part);
        if offset >= input.len {
            return Ok(parts);
        }
    }
}

fn starts_recording(input: &Input, offset: u64) -> Result<bool> {
    let header: Header = input.padded(offset)?;
    Ok(header.magic == MAGIC && header.version.get() == VERSION)
}

/// Trusts a damaged header as little as it can: buffers carry their own pairs of clock readings.
fn repair_header(input: &Input, part: &mut RawLog) {
    let pairs = || part.buffers.iter().map(|buffer| (buffer.ticks, buffer.monotonic));
    if let Some((first, last)) = pairs().min().zip(pairs().max()) {
        part.header.start_ticks.set(first.0);
        part.header.start_monotonic.set(first.1);
        let (ticks, nanos) = (last.0 - first.0, last.1.saturating_sub(first.1));
        if nanos > 100_000 {
            let rate = u128::from(ticks) * 1_000_000_000 / u128::from(nanos);
            part.header.ticks_per_second.set(rate as u64);
        }
    }
    part.header.window_start.set(0);
    part.header.window_end.set(u64::MAX);
    let what = format_args!("has a damaged header, so its clock rate and window may be wrong");
    part.warn(CaveatKind::Damaged, input, what);
}

/// How a walk over blocks went.
#[derive(Default)]
pub(super) struct Found {
    end: Option<End>,
    damaged_bytes: u64,
    first_damage: u64,
    /// Some of the damage is not just one buffer.
    damaged_tables: bool,
    /// The last stretch of damage reaches the end of the file.
    damaged_to_end: u64,
}

impl Found {
    fn explain(&self, input: &Input, part: &mut RawLog) {
        let damaged = self.damaged_bytes - self.damaged_to_end;
        if damaged > 0 {
            let at = self.first_damage;
            let what = format_args!("is damaged: {damaged} bytes were skipped, from byte {at} on");
            part.warn(CaveatKind::Damaged, input, what);
        }
        let held = part.buffers.len() as u64;
        match self.end {
            Some(end) if end.buffers.get() > held && damaged == 0 => {
                let what = format_args!("lacks {} of its buffers", end.buffers.get() - held);
                part.warn(CaveatKind::Damaged, input, what);
            }
            Some(_) => {}
            None => {
                let what = format_args!("was cut short; only what came before the cut is shown");
                part.warn(CaveatKind::Cut, input, what);
            }
        }
        part.header.totals = self.end.map_or(part.header.totals, |end| end.totals);
        part.lost_buffers = self.end.is_none_or(|end| end.buffers.get() > held);
        part.lost_tables = self.end.is_none() || self.damaged_tables;
    }
}

pub(super) struct Scanner<'a> {
    input: &'a Input,
    number: u32,
    careful: bool,
    /// Bytes that may still be read for blocks that then fail, so that a search cannot go quadratic.
    patience: u64,
    scratch: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(input: &'a Input, number: u32, careful: bool) -> Self {
        let patience = input.len.saturating_mul(16).max(16 << 20);
        Scanner { input, number, careful, patience, scratch: Vec::new() }
    }

    /// Adds the blocks from `offset` up to an End block, another header or the end of the file.
    pub fn blocks(&mut self, part: &mut RawLog, offset: &mut u64) -> Result<Found> {
        let (mut found, mut damage) = (Found::default(), None::<(u64, BlockHeader)>);
        while *offset < self.input.len && found.end.is_none() {
            let front: Front = self.input.padded(*offset)?;
            let block = front.header.block;
            if block.len.get().to_le_bytes() == MAGIC[..4] && starts_recording(self.input, *offset)?
            {
                break;
            }
            let place = BlockRef { input: self.number, len: block.len.get(), offset: *offset };
            if !(self.is_sound(&block, place)? && part.add(&front, place)) {
                damage.get_or_insert((*offset, block));
                *offset = self.next_candidate(*offset + 8)?;
                continue;
            }
            if let Some((start, block)) = damage.take() {
                let one_buffer = block.kind == BlockKind::BUFFER
                    && u64::from(block.len.get()) == *offset - start;
                found.damaged_tables |= !one_buffer;
                found.first_damage =
                    if found.damaged_bytes > 0 { found.first_damage } else { start };
                found.damaged_bytes += *offset - start;
            }
            if block.kind == BlockKind::END {
                let body = &self.scratch[size_of::<BlockHeader>()..];
                found.end = End::read_from_prefix(body).ok().map(|(end, _)| end);
            }
            *offset += u64::from(place.len);
        }
        if let Some((start, _)) = damage {
            found.damaged_to_end = (*offset).min(self.input.len) - start;
            found.damaged_bytes += found.damaged_to_end;
        }
        Ok(found)
    }

    fn is_sound(&mut self, block: &BlockHeader, place: BlockRef) -> Result<bool> {
        let len = u64::from(place.len);
        if !block.is_plausible() || len > self.input.len - place.offset || len > self.patience {
            return Ok(false);
        }
        if block.kind == BlockKind::BUFFER && !self.careful {
            return Ok(true);
        }
        self.scratch.resize(len as usize, 0);
        self.input.read(place.offset, &mut self.scratch)?;
        let sound = block.verifies(&self.scratch[size_of::<BlockHeader>()..]);
        self.patience -= if sound { 0 } else { len };
        Ok(sound)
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
