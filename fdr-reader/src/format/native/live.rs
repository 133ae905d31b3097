//! Reads the live layout: in place if its processes are gone, and from a quick copy if not.

use std::ops::Range;

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::header::Header;

use super::raw_log::{BlockRef, Front, RawLog};
use super::ring::Ring;
use super::scanner::{Scanner, Verify};
use crate::error::Result;
use crate::io::Input;
use crate::model::CaveatKind;

/// Gives the log and, if processes still write, the copy of the ring as input `number + 1`.
pub(crate) fn scan(
    input: &mut Input,
    number: u32,
    header: Header,
) -> Result<(RawLog, Option<Input>)> {
    let mut log = RawLog::new(header, number);
    let ring = Ring::of(input, &log.header);
    let mut has_ring = ring.slots == u64::from(log.header.slot_count.get());
    let mut copy = None;
    // Where locks do not work, a copy is the safe guess.
    if input.may_be_locked() {
        let copied = Input::spooled(input.path.clone(), |out| ring.copy(input, out))?;
        log.is_running = true;
        log.header.totals = input.padded::<Header>(0)?.totals;
        has_ring &= add_buffers(&copied, number + 1, 0..copied.len, Until::RangeEnds, &mut log)?;
        let what = "is still being written; this is how it stood a moment ago";
        log.warn(CaveatKind::Live, input, what);
        copy = Some(copied);
    } else {
        for start in ring.starts() {
            let slot = start..start + ring.slot_size;
            has_ring &= add_buffers(input, number, slot, Until::NotContinued, &mut log)?;
        }
    }
    input.measure()?;
    scan_saved(input, &mut log, Verify::Tables)?;
    input.measure()?;
    let has_tables = add_tables(input, &mut log)?;
    log.lost_buffers = !has_ring;
    log.lost_tables = !has_tables;
    if !has_ring || !has_tables {
        log.warn(CaveatKind::Damaged, input, "is cut or damaged; only its sound blocks are shown");
    }
    Ok((log, copy))
}

/// Finds the saved buffers anew. Gaps are no damage: a buffer not saved whole is still in the ring.
pub(crate) fn scan_saved(input: &Input, log: &mut RawLog, verify: Verify) -> Result<()> {
    let mut in_ring = std::mem::take(&mut log.buffers);
    in_ring.retain(|buffer| !log.has_sealed(buffer.block));
    log.buffers = in_ring;
    let mut offset = log.header.stream_offset.get();
    if offset != 0 {
        let tables = log.tables.len();
        Scanner::new(input, verify).add_blocks(log, &mut offset)?;
        // A log that is being closed in place has a second copy of its tables here.
        log.tables.truncate(tables);
    }
    Ok(())
}

/// What ends buffers that lie back to back, besides a length of 0.
#[derive(PartialEq)]
enum Until {
    RangeEnds,
    NotContinued,
}

/// Adds the buffers that lie back to back in `range`. Gives false at damage.
fn add_buffers(
    input: &Input,
    number: u32,
    mut range: Range<u64>,
    until: Until,
    log: &mut RawLog,
) -> Result<bool> {
    while !range.is_empty() {
        let front: Front = input.padded(range.start)?;
        let prefix = front.header.block;
        let block = BlockRef { input: number, len: prefix.len.get(), offset: range.start };
        if block.len == 0 {
            break;
        }
        range.start += u64::from(block.len);
        let fits = range.start <= range.end.min(input.len);
        if !fits || !prefix.is_plausible() || prefix.kind != BlockKind::BUFFER {
            return Ok(false);
        }
        if !log.add_buffer(&front, block) {
            return Ok(false);
        }
        if until == Until::NotContinued && prefix.flags & BlockHeader::CONTINUED == 0 {
            break;
        }
    }
    Ok(true)
}

/// Adds the table blocks. Gives false if some may be missing.
fn add_tables(input: &Input, log: &mut RawLog) -> Result<bool> {
    let start = log.header.tables_offset.get();
    let end = start.saturating_add(log.header.tables_len.get()).min(input.len);
    let mut offset = start;
    while end.saturating_sub(offset) >= size_of::<BlockHeader>() as u64 {
        let prefix: BlockHeader = input.padded(offset)?;
        let block = BlockRef { input: log.input, len: prefix.len.get(), offset };
        if block.len == 0 {
            break;
        }
        offset += u64::from(block.len);
        if offset > end || !block.len.is_multiple_of(8) {
            // A writer that was stopped while it grew the file leaves a block without a mark.
            return Ok(prefix.mark == [0; 2]);
        }
        if prefix.is_plausible() {
            log.add_table(prefix.kind, block);
        }
    }
    Ok(start <= input.len)
}
