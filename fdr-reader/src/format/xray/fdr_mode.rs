//! XRay's FDR logs, versions 1 to 5: buffers of one thread each, in the order of a ring.
//!
//! A first pass finds the buffers and reads only their starts. The second takes each thread's buffers
//! in order of time, and notes a gap wherever records may be missing, so that no exit is paired with
//! another call's entry.

use std::ops::Range;

use fdr_core::xray::WRITTEN_BY_FDR;

use super::cursor::Cursor;
use super::faults::Faults;
use super::layout::{self, FileHeader, METADATA_LEN, call_kind, field};
use super::record::{MAX_EVENT, Record, ThreadKey};
use super::rewrite::Rewriter;
use crate::error::Result;
use crate::io::Input;

struct Buffer {
    thread: ThreadKey,
    /// The time of its first event.
    time: u64,
    bytes: Range<u64>,
}

impl Buffer {
    fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

/// Decodes the log into the rewriter that `begin` makes for the earliest time in it.
pub(super) fn read<'a>(
    input: &Input,
    header: &FileHeader,
    progress: impl Fn(u64),
    begin: impl FnOnce(u64) -> Result<Rewriter<'a>>,
) -> Result<Rewriter<'a>> {
    let mut faults = Faults::default();
    let mut buffers = find_buffers(input, header, &mut faults)?;
    buffers.sort_by_key(|buffer| (buffer.thread, buffer.time));
    // XRay's queue holds a buffer twice if threads gave theirs back out of turn.
    buffers.dedup_by_key(|buffer| (buffer.thread, buffer.time, buffer.len()));
    let mut out = begin(buffers.iter().map(|buffer| buffer.time).min().unwrap_or(0))?;
    out.faults = faults;
    let mut decoder = Decoder::new(input, header, 256 << 10);
    let mut done = 0;
    for own in buffers.chunk_by(|a, b| a.thread == b.thread) {
        out.select(own[0].thread)?;
        for (index, buffer) in own.iter().enumerate() {
            decoder.begin(buffer.bytes.clone());
            while let Some(record) = decoder.next()? {
                out.record(record)?;
            }
            let is_short = decoder.has_typed_event && header.writer != WRITTEN_BY_FDR;
            let is_cut = out.faults.is_cut && buffer.bytes.end == input.len;
            let unread = decoder.cursor.left();
            if is_short {
                out.faults.short_buffers += 1;
            } else if !is_cut {
                out.faults.skipped_bytes += unread;
            }
            // In a ring that has wrapped, what a cut takes off the file lies mid-way in time.
            let next = own.get(index + 1).map_or(buffer.bytes.end, |next| next.bytes.start);
            let spans_cut = out.faults.is_cut && next < buffer.bytes.start;
            if is_short || unread > 0 || spans_cut || out.faults.has_hole(buffer.bytes.end, next) {
                out.gap()?;
            }
            done += buffer.len();
            progress(done);
        }
    }
    Ok(out)
}

fn find_buffers(input: &Input, header: &FileHeader, faults: &mut Faults) -> Result<Vec<Buffer>> {
    let mut cursor = Cursor::new(input, 512);
    let mut decoder = Decoder::new(input, header, 256);
    let mut buffers = Vec::new();
    while let Some(len) = next_buffer(&mut cursor, header, faults)? {
        faults.is_cut |= len > cursor.left();
        let bytes = cursor.offset..cursor.offset + len.min(cursor.left());
        cursor.offset = bytes.end;
        decoder.begin(bytes.clone());
        if let Some(Record::Call { time, .. } | Record::Event { time, .. }) = decoder.next()? {
            buffers.push(Buffer { thread: decoder.thread, time, bytes });
        } else if decoder.cursor.left() > 0 && !faults.is_cut {
            faults.skip(bytes.start, decoder.cursor.left());
        }
    }
    Ok(buffers)
}

/// Moves to the start of the next buffer's records, and gives their length.
fn next_buffer(
    cursor: &mut Cursor<'_>,
    header: &FileHeader,
    faults: &mut Faults,
) -> Result<Option<u64>> {
    if header.version.get() == 1 {
        let capacity = header.capacity.get();
        let len = if capacity < 3 * METADATA_LEN as u64 { cursor.left() } else { capacity };
        return Ok((cursor.left() > 0).then_some(len));
    }
    let from = cursor.offset;
    loop {
        let enough = cursor.left().min(2 * METADATA_LEN as u64 + 1) as usize;
        let front = cursor.peek(enough)?.unwrap_or_default();
        if front.len() < METADATA_LEN {
            let has_bytes = !front.is_empty();
            if cursor.offset > from {
                faults.skip(from, cursor.end - from);
            } else if has_bytes {
                faults.is_cut = true;
            }
            return Ok(None);
        }
        let len = field(front, 1, 8);
        let is = |at: usize, kind| front.get(at).is_none_or(|&found| found == kind);
        let has_preamble = is(16, layout::NEW_BUFFER) && is(32, layout::WALL_TIME);
        let fits = len <= header.capacity.get() || header.capacity.get() == 0;
        if is(0, layout::BUFFER_EXTENTS) && (len == 0 || has_preamble) {
            let is_sound = fits || len <= cursor.left();
            if is_sound && (len > 0 || cursor.offset == from) {
                faults.skip(from, cursor.offset - from);
                cursor.offset += METADATA_LEN as u64;
                return Ok(Some(len));
            }
        }
        cursor.offset += 1;
    }
}

/// Gives the records of one buffer. It stops at one that is cut or makes no sense, and leaves the
/// cursor before the bytes that it could not use.
struct Decoder<'a> {
    cursor: Cursor<'a>,
    version: u16,
    thread: ThreadKey,
    /// `None` until a record has set it.
    time: Option<u64>,
    has_typed_event: bool,
}

impl<'a> Decoder<'a> {
    fn new(input: &'a Input, header: &FileHeader, read_ahead: usize) -> Self {
        Decoder {
            cursor: Cursor::new(input, read_ahead),
            version: header.version.get(),
            thread: ThreadKey::default(),
            time: None,
            has_typed_event: false,
        }
    }

    fn begin(&mut self, bytes: Range<u64>) {
        self.cursor.offset = bytes.start;
        self.cursor.end = bytes.end;
        self.thread = ThreadKey::default();
        self.time = None;
        self.has_typed_event = false;
    }

    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        loop {
            let Some(front) = self.cursor.peek(8)? else { return Ok(None) };
            if front[0] & 1 == 0 {
                let Some(kind) = call_kind(front[0] >> 1 & 7) else { return Ok(None) };
                let Some(before) = self.time else { return Ok(None) };
                let id = field(front, 0, 4) as u32 >> layout::ID_SHIFT;
                // No function has id 0, and a run of zeros is what a failed write leaves.
                if id == 0 {
                    return Ok(None);
                }
                let time = before.wrapping_add(field(front, 4, 4));
                self.time = Some(time);
                self.cursor.offset += 8;
                return Ok(Some(Record::Call { time, id, kind }));
            }
            self.has_typed_event |= front[0] == layout::TYPED_EVENT;
            let Some(record) = self.cursor.take::<METADATA_LEN>()? else { return Ok(None) };
            match record[0] {
                layout::NEW_BUFFER if self.time.is_none() => {
                    self.thread.tid = field(&record, 1, 4) as u32;
                }
                layout::PID => self.thread.pid = field(&record, 1, 4) as u32,
                layout::NEW_CPU => self.time = Some(field(&record, 3, 8)),
                layout::TSC_WRAP => self.time = Some(field(&record, 1, 8)),
                layout::WALL_TIME => {}
                layout::END_OF_BUFFER => self.cursor.offset = self.cursor.end,
                layout::CALL_ARGUMENT => return Ok(Some(Record::Argument(field(&record, 1, 8)))),
                layout::CUSTOM_EVENT | layout::TYPED_EVENT => return self.event(&record),
                _ => return Ok(self.reject()),
            }
        }
    }

    /// Steps back before the metadata record just taken.
    fn reject(&mut self) -> Option<Record<'static>> {
        self.cursor.offset -= METADATA_LEN as u64;
        None
    }

    fn event(&mut self, record: &[u8; METADATA_LEN]) -> Result<Option<Record<'_>>> {
        let size = field(record, 1, 4);
        let is_typed = record[0] == layout::TYPED_EVENT;
        let Some(before) = self.time else { return Ok(self.reject()) };
        if size > self.cursor.left() {
            return Ok(self.reject());
        }
        let time = if is_typed || self.version >= 5 {
            let delta = (field(record, 5, 4) as u32).cast_signed();
            let time = before.wrapping_add_signed(delta.into());
            self.time = Some(time);
            time
        } else {
            field(record, 5, 8)
        };
        let kind = is_typed.then(|| field(record, 9, 2) as u32);
        let kept = MAX_EVENT.min(size as usize);
        let bytes = self.cursor.read_and_skip(kept, size)?.unwrap_or_default();
        Ok(Some(Record::Event { time, kind, bytes, is_cut: size > kept as u64 }))
    }
}
