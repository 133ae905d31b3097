//! Reads the live layout: in place if its processes are gone, and from a quick copy if not.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::AtomicU64;

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::{MAX_SLOT_SIZE, MIN_SLOT_SIZE};
use fdr_core::header::Header;
use fdr_core::slot;

use super::closed::Scanner;
use super::{Bytes, Front, Part, Place, Source};
use crate::caveat::CaveatKind;
use crate::{Error, Result};

/// How much of a running ring is mapped at a time.
const MAPPED_BYTES: u64 = 4 << 20;

/// Gives the part and, if processes still write, the copy of the ring as source `number + 1`.
pub(super) fn scan(
    source: &mut Source,
    number: u32,
    header: Header,
) -> Result<(Part, Option<Source>)> {
    let mut part = Part::new(header, number);
    let ring = Ring::of(source, &part.header);
    let mut sound = ring.slots == u64::from(part.header.slot_count.get());
    let copy = match &source.bytes {
        Bytes::File(file) if is_locked(file) => {
            let takes_back = part.header.min_duration.get() != 0;
            let fill = |out: &mut dyn Write| ring.copy(source, file, takes_back, out);
            Some(Source::spooled(source.path.clone(), fill)?)
        }
        _ => None,
    };
    if let Some(copy) = &copy {
        part.running = true;
        part.header.totals = source.padded::<Header>(0)?.totals;
        sound &= chain(copy, number + 1, 0..copy.len, true, &mut part)?;
        let what = format_args!("is still being written; this is how it stood a moment ago");
        part.warn(CaveatKind::Live, source, what);
    } else {
        for start in (0..ring.slots).map(|index| ring.offset + index * ring.slot_size) {
            sound &= chain(source, number, start..start + ring.slot_size, false, &mut part)?;
        }
    }
    source.measure()?;
    scan_saved(source, &mut part, false)?;
    source.measure()?;
    (part.lost_buffers, part.lost_tables) = (!sound, !tables(source, number, &mut part)?);
    if part.lost_buffers || part.lost_tables {
        let what = format_args!("is cut or damaged; only its sound blocks are shown");
        part.warn(CaveatKind::Damaged, source, what);
    }
    Ok((part, copy))
}

/// Finds the saved buffers anew. Gaps are no damage: a buffer not saved whole is still in the ring.
pub(super) fn scan_saved(source: &Source, part: &mut Part, careful: bool) -> Result<()> {
    let (mut offset, mut buffers) =
        (part.header.stream_offset.get(), std::mem::take(&mut part.buffers));
    buffers.retain(|buffer| !part.has_sealed(buffer.place));
    part.buffers = buffers;
    if offset != 0 {
        let tables = std::mem::take(&mut part.tables);
        Scanner::new(source, part.source, careful).blocks(part, &mut offset)?;
        part.tables = tables;
    }
    Ok(())
}

fn is_locked(file: &File) -> bool {
    // Where locks do not work, a copy is the safe guess.
    file.try_lock().and_then(|()| file.unlock().map_err(std::fs::TryLockError::Error)).is_err()
}

/// The slots that the file really has, the last perhaps in part.
struct Ring {
    offset: u64,
    slot_size: u64,
    slots: u64,
}

impl Ring {
    fn of(source: &Source, header: &Header) -> Self {
        let (offset, size) = (header.ring_offset.get(), header.slot_size.get() as usize);
        let sound = (MIN_SLOT_SIZE..=MAX_SLOT_SIZE).contains(&size)
            && size.is_multiple_of(8)
            && offset.is_multiple_of(8);
        let held = if sound { source.len.saturating_sub(offset).div_ceil(size as u64) } else { 0 };
        Ring { offset, slot_size: size as u64, slots: held.min(header.slot_count.get().into()) }
    }

    /// Writes out the buffers of every slot that holds still while it is copied.
    fn copy(
        &self,
        source: &Source,
        file: &File,
        takes_back: bool,
        out: &mut dyn Write,
    ) -> Result<()> {
        let per_map = MAPPED_BYTES / self.slot_size.max(1);
        let mut copied = Vec::new();
        for first in (0..self.slots).step_by(per_map.max(1) as usize) {
            let offset = self.offset + first * self.slot_size;
            let len = (per_map.min(self.slots - first) * self.slot_size).min(source.len - offset);
            let map = (memmap2::MmapOptions::new().offset(offset).len(len as usize).populate())
                .map_raw_read_only(file)
                .map_err(Error::reading(&source.path))?;
            // SAFETY: the mapping outlives the slice and starts at a multiple of 8. Others change its
            // words, so it is seen only as atomics, and `slot::copy` makes only relaxed loads, which
            // are sound on read-only memory. Writers never shorten a live log.
            let words: &[AtomicU64] =
                unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), map.len() / 8) };
            for slot in words.chunks(self.slot_size as usize / 8) {
                copied.clear();
                // A slot that was recycled meanwhile now holds the newest records of all.
                if (0..3).any(|_| slot::copy(slot, takes_back, &mut copied)) {
                    out.write_all(bytemuck::cast_slice(&copied))?;
                }
            }
        }
        Ok(())
    }
}

/// Adds the buffers that lie back to back in `range`. Gives false at damage.
fn chain(
    source: &Source,
    number: u32,
    mut range: std::ops::Range<u64>,
    to_the_end: bool,
    part: &mut Part,
) -> Result<bool> {
    while !range.is_empty() {
        let front: Front = source.padded(range.start)?;
        let block = front.header.block;
        let place = Place { source: number, len: block.len.get(), offset: range.start };
        if place.len == 0 {
            break;
        }
        range.start += u64::from(place.len);
        let fits = range.start <= range.end.min(source.len);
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
fn tables(source: &Source, number: u32, part: &mut Part) -> Result<bool> {
    let mut offset = part.header.tables_offset.get();
    let end = offset.saturating_add(part.header.tables_len.get()).min(source.len);
    while end.saturating_sub(offset) >= size_of::<BlockHeader>() as u64 {
        let block: BlockHeader = source.padded(offset)?;
        let place = Place { source: number, len: block.len.get(), offset };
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
    Ok(part.header.tables_offset.get() <= source.len)
}
