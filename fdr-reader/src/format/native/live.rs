//! Reads the live layout: in place if its processes are gone, and from a quick copy if not.

use std::fs::File;

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::header::Header;

use super::closed::Scanner;
use super::ring::Ring;
use super::{BlockRef, Bytes, Front, Input, RawLog};
use crate::Result;
use crate::model::caveat::CaveatKind;

/// Gives the part and, if processes still write, the copy of the ring as input `number + 1`.
pub(super) fn scan(
    input: &mut Input,
    number: u32,
    header: Header,
) -> Result<(RawLog, Option<Input>)> {
    let mut part = RawLog::new(header, number);
    let ring = Ring::of(input, &part.header);
    let mut sound = ring.slots == u64::from(part.header.slot_count.get());
    let copy = match &input.bytes {
        Bytes::File(file) if is_locked(file) => {
            Some(Input::spooled(input.path.clone(), |out| ring.copy(input, out))?)
        }
        _ => None,
    };
    if let Some(copy) = &copy {
        part.running = true;
        part.header.totals = input.padded::<Header>(0)?.totals;
        sound &= chain(copy, number + 1, 0..copy.len, true, &mut part)?;
        let what = format_args!("is still being written; this is how it stood a moment ago");
        part.warn(CaveatKind::Live, input, what);
    } else {
        for start in ring.starts() {
            sound &= chain(input, number, start..start + ring.slot_size, false, &mut part)?;
        }
    }
    input.measure()?;
    scan_saved(input, &mut part, false)?;
    input.measure()?;
    (part.lost_buffers, part.lost_tables) = (!sound, !tables(input, number, &mut part)?);
    if part.lost_buffers || part.lost_tables {
        let what = format_args!("is cut or damaged; only its sound blocks are shown");
        part.warn(CaveatKind::Damaged, input, what);
    }
    Ok((part, copy))
}

/// Finds the saved buffers anew. Gaps are no damage: a buffer not saved whole is still in the ring.
pub(super) fn scan_saved(input: &Input, part: &mut RawLog, careful: bool) -> Result<()> {
    let (mut offset, mut buffers) =
        (part.header.stream_offset.get(), std::mem::take(&mut part.buffers));
    buffers.retain(|buffer| !part.has_sealed(buffer.place));
    part.buffers = buffers;
    if offset != 0 {
        let tables = std::mem::take(&mut part.tables);
        Scanner::new(input, part.input, careful).blocks(part, &mut offset)?;
        part.tables = tables;
    }
    Ok(())
}

fn is_locked(file: &File) -> bool {
    // Where locks do not work, a copy is the safe guess.
    file.try_lock().and_then(|()| file.unlock().map_err(std::fs::TryLockError::Error)).is_err()
}

/// Adds the buffers that lie back to back in `range`. Gives false at damage.
fn chain(
    input: &Input,
    number: u32,
    mut range: std::ops::Range<u64>,
    to_the_end: bool,
    part: &mut RawLog,
) -> Result<bool> {
    while !range.is_empty() {
        let front: Front = input.padded(range.start)?;
        let block = front.header.block;
        let place = BlockRef { input: number, len: block.len.get(), offset: range.start };
        if place.len == 0 {
            break;
        }
        range.start += u64::from(place.len);
        let fits = range.start <= range.end.min(input.len);
        if !(fits
            && block.is_plausible()
            && block.kind == BlockKind::BUFFER
            && part.add(&front, place))
        {
            return Ok(false);
        }
        if !to_the_end && block.flags & BlockHeader::CONTINUED == 0 {
            break;
        }
    }
    Ok(true)
}

/// Adds the table blocks. Gives false if some may be missing.
fn tables(input: &Input, number: u32, part: &mut RawLog) -> Result<bool> {
    let mut offset = part.header.tables_offset.get();
    let end = offset.saturating_add(part.header.tables_len.get()).min(input.len);
    while end.saturating_sub(offset) >= size_of::<BlockHeader>() as u64 {
        let block: BlockHeader = input.padded(offset)?;
        let place = BlockRef { input: number, len: block.len.get(), offset };
        if place.len == 0 {
            break;
        }
        offset += u64::from(place.len);
        if offset > end || !place.len.is_multiple_of(8) {
            // A writer that was stopped while it grew the file leaves a block without a mark.
            return Ok(block.mark == [0; 2]);
        }
        if block.is_plausible() && (2..BlockKind::END.0).contains(&block.kind.0) {
            part.tables.push((block.kind, place));
        }
    }
    Ok(part.header.tables_offset.get() <= input.len)
}
