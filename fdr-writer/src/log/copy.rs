//! Copies a live log, or an excerpt of it, as a closed log. No recording thread waits for this.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufWriter, IoSlice, Write};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fdr_core::block::{self, BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::copy::{Treatment, treatment};
use fdr_core::header::{Header, Mode, Totals};
use fdr_core::record::Records;
use fdr_core::table::{End, Trigger};
use fdr_core::{Ticks, slot};
use rustix::fs::FallocateFlags;
use zerocopy::{FromBytes, IntoBytes};

use super::counters::Counts;
use super::lines::LineSums;
use super::live::Log;
use super::slots::{SAVED, event_time};
use super::{coarse, rewritten, switches};

/// A shorter stream is copied when its log is closed, which leaves no hole in the file.
const COPIED_STREAM: u64 = 256 << 20;

/// What to copy. The default is everything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Excerpt {
    pub since: Ticks,
    /// Now, unless given.
    pub until: Option<Ticks>,
    /// A thread's number.
    pub thread: Option<u32>,
    pub trigger: Option<Trigger>,
    /// The recording may be from another boot or machine, so the clock means nothing to it.
    pub has_other_clock: bool,
}

/// Where a series of dumps stands, each of which holds only what is new.
#[derive(Default)]
pub struct Checkpoint {
    until: Ticks,
    counts: Counts,
    lines: LineSums,
    totals: Totals,
}

fn subtract(now: Totals, earlier: Totals) -> Totals {
    let [mut now, earlier]: [[u64; 4]; 2] = zerocopy::transmute!([now, earlier]);
    for (now, earlier) in now.iter_mut().zip(earlier) {
        *now = now.saturating_sub(earlier);
    }
    zerocopy::transmute!(now)
}

/// Writes an excerpt of the log.
pub fn write(log: &Log, excerpt: &Excerpt, out: &mut dyn Write) -> io::Result<()> {
    write_since(log, excerpt, &Checkpoint::default(), out).map(drop)
}

/// Writes what has happened since `earlier`, and says where that leaves the series.
pub fn write_since(
    log: &Log,
    excerpt: &Excerpt,
    earlier: &Checkpoint,
    out: &mut dyn Write,
) -> io::Result<Checkpoint> {
    // One that ends during the copy has records after the window, which the next of a series will have.
    let was_closed = log.control().closed.load(Relaxed) != 0;
    // The window closes before the counters are read, so every call in it has been counted.
    let now = if excerpt.has_other_clock { log.clock.now() } else { coarse::cut(log) };
    let until = excerpt.until.unwrap_or(now);
    log.watch().ask(excerpt.since.max(earlier.until) == Ticks(0));
    let cleared = log.counters().cleared();
    let counts = log.counters().counted();
    let cleared_lines = log.lines().cleared()?;
    let lines = log.lines().counted()?;
    let mut header = log.header();
    let totals = header.totals;
    let whole_since = Ticks(header.window_start.get());
    let since = excerpt.since.max(earlier.until).max(whole_since);

    let (mut counts_before, mut totals_before) = (&cleared, Totals::default());
    let mut lines_before = &cleared_lines;
    if earlier.until > whole_since {
        counts_before = &earlier.counts;
        lines_before = &earlier.lines;
        totals_before = earlier.totals;
        header.cleared_at.set(earlier.until.0);
    }
    if log.mode != Mode::Count {
        header.window_start.set(since.0);
    }
    // A recording that has ended has no window to speak of.
    if excerpt.until.is_some() || !was_closed {
        header.window_end.set(until.0);
    }
    header.totals = subtract(totals, totals_before);
    if !excerpt.has_other_clock {
        header.set_last_pair(log.clock.pair());
    }
    header.close();

    let mut out = BufWriter::with_capacity(256 << 10, out);
    out.write_all(header.as_bytes())?;
    if let Some(trigger) = &excerpt.trigger {
        out.write_all(&block::sealed(BlockKind::TRIGGER, &[trigger.as_bytes()]))?;
    }
    let has_ended = excerpt.has_other_clock || log.control().closed.load(Relaxed) != 0;
    let now = if has_ended { Ticks(0) } else { log.clock.now() };
    log.pending().write(Ticks(header.window_end.get()), now, &mut out)?;
    write_tables(log, &counts.since(counts_before), since, &mut out)?;
    lines.write_since(lines_before, &mut out)?;

    let mut buffers = Buffers::new(log, &header, since, excerpt.thread, &mut out);
    buffers.write_ring()?;
    let has_recycled_some = log.control().recycled_until.load(Relaxed) >= since.0.max(1);
    if has_recycled_some && log.mode == Mode::Stream {
        buffers.write_saved()?;
    }

    let mut end = End { totals: header.totals, buffers: buffers.count.into() };
    if has_recycled_some && log.mode == Mode::Ring {
        // What the ring overwrote during the copy is missing from it too.
        let now = subtract(log.header().totals, totals_before);
        end.totals.overwritten_events = now.overwritten_events;
    } else if since > whole_since {
        end.totals.overwritten_events.set(0);
    }
    log.check_whole()?;
    out.write_all(&block::sealed(BlockKind::END, &[end.as_bytes()]))?;
    out.flush()?;
    Ok(Checkpoint { until, counts, lines, totals })
}

fn write_tables(log: &Log, counts: &Counts, since: Ticks, out: &mut dyn Write) -> io::Result<()> {
    for table in log.tables().all() {
        let is_written_apart =
            rewritten::is_rewritten(table.kind) || table.kind == BlockKind::PENDING;
        if treatment(table.kind) == Treatment::Keep && !is_written_apart {
            let sealed = table.sealed()?;
            let body = &sealed[size_of::<BlockHeader>() / 8..];
            if table.kind != BlockKind::SWITCH || switches::is_whole(table, body) {
                out.write_all(sealed.as_bytes())?;
            }
        }
    }
    rewritten::write(log.tables(), since, out)?;
    let counts = if counts.0.is_empty() { &[0, 0] } else { &counts.0[..] };
    out.write_all(&block::sealed(BlockKind::COUNTERS, &[counts.as_bytes()]))
}

/// Writes each buffer that reaches into an excerpt, once.
struct Buffers<'a> {
    log: &'a Log,
    since: Ticks,
    until: Ticks,
    thread: Option<u32>,
    takes_back: bool,
    out: &'a mut dyn Write,
    /// The thread and the sequence number of those that came from the ring.
    from_ring: HashSet<(u32, u32)>,
    count: u64,
}

fn key(start: &NewBuffer) -> (u32, u32) {
    (start.thread.get(), start.sequence.get())
}

impl<'a> Buffers<'a> {
    fn new(
        log: &'a Log,
        header: &Header,
        since: Ticks,
        thread: Option<u32>,
        out: &'a mut dyn Write,
    ) -> Self {
        let until = Ticks(header.window_end.get());
        let takes_back = header.min_duration.get() != 0;
        Buffers { log, since, until, thread, takes_back, out, from_ring: HashSet::new(), count: 0 }
    }

    fn is_wanted(&self, start: &NewBuffer) -> bool {
        start.ticks.get() <= self.until.0
            && self.thread.is_none_or(|thread| thread == start.thread.get())
    }

    fn write_ring(&mut self) -> io::Result<()> {
        let mut slots = Vec::new();
        for (slot, time) in (0..).zip(self.log.slots().times()) {
            let released = time.load(Relaxed) & !SAVED;
            if released >= self.since.0.max(1) {
                slots.push((released, slot));
            }
        }
        slots.sort_unstable();
        // Oldest first, to stay ahead of the threads that recycle them. Once those have caught up,
        // they could stay ahead to the end, so the rest goes newest first.
        let mut slots = slots.into_iter();
        let mut is_overtaken = false;
        let mut copied = Vec::new();
        while let Some((released, slot)) =
            if is_overtaken { slots.next_back() } else { slots.next() }
        {
            is_overtaken |= self.log.control().recycled_until.load(Relaxed) >= released;
            copied.clear();
            slot::copy(self.log.slots().words(slot), self.takes_back, &mut copied);
            for buffer in slot::blocks(&mut copied) {
                self.write_copied(buffer)?;
            }
        }
        Ok(())
    }

    fn write_copied(&mut self, buffer: &[u8]) -> io::Result<()> {
        let Ok((header, _)) = BufferHeader::read_from_prefix(buffer) else { return Ok(()) };
        if !self.is_wanted(&header.start) || !self.from_ring.insert(key(&header.start)) {
            return Ok(());
        }
        let body = &buffer[size_of::<BlockHeader>()..];
        let mut block = header.block;
        block.seal(body);
        self.count += 1;
        self.out.write_all(block.as_bytes())?;
        self.out.write_all(body)
    }

    fn write_saved(&mut self) -> io::Result<()> {
        // A saved buffer does not say when it ends, so of those from before the excerpt each thread's
        // last is held back, and written too.
        let mut last_before = HashMap::<u32, (u32, Vec<u8>)>::new();
        self.log.stream().read_saved(|BufferHeader { start, .. }, buffer| {
            if !self.is_wanted(start) {
                return Ok(());
            }
            if start.ticks.get() >= self.since.0 {
                return self.write_sealed(key(start), buffer);
            }
            let last = last_before.entry(start.thread.get()).or_default();
            if start.sequence.get() >= last.0 {
                *last = (start.sequence.get(), buffer.to_vec());
            }
            Ok(())
        })?;
        for (thread, (sequence, buffer)) in last_before {
            self.write_sealed((thread, sequence), &buffer)?;
        }
        Ok(())
    }

    fn write_sealed(&mut self, key: (u32, u32), buffer: &[u8]) -> io::Result<()> {
        if self.from_ring.contains(&key) {
            return Ok(());
        }
        self.count += 1;
        self.out.write_all(buffer)
    }
}

/// The time of the latest record in the ring of a recording that has ended.
pub fn latest_record(log: &Log) -> Ticks {
    let mut latest = Ticks(0);
    for slot in 0..log.slots().count() {
        let mut copied = Vec::new();
        slot::copy(log.slots().words(slot), false, &mut copied);
        for buffer in slot::blocks(&mut copied) {
            let records = Records::new(&buffer[BufferHeader::RECORDS_OFFSET..]);
            latest = records.flatten().filter_map(event_time).fold(latest, Ticks::max);
        }
    }
    latest
}

/// Closes a long stream where it lies, since copying it would take as long as recording it.
/// Says whether it did. No process may be recording.
pub fn close_in_place(log: &Log) -> io::Result<bool> {
    // The loads of its fields pair with the changes in `Stream::save`.
    let stream = &log.control().stream;
    let start = log.geometry.end() as u64;
    let Ok(header_len) = u32::try_from(start) else { return Ok(false) };
    // An unfinished save has left a gap, which in a closed log would be damage.
    if stream.len.load(SeqCst) < COPIED_STREAM || stream.unfinished.load(SeqCst) != 0 {
        return Ok(false);
    }
    log.stream().save_the_rest()?;
    let mut header = log.header();
    let mut rest = Vec::new();
    log.pending().write(Ticks(u64::MAX), Ticks(0), &mut rest)?;
    write_tables(log, &log.counters().current(), Ticks(0), &mut rest)?;
    let cleared_lines = log.lines().cleared()?;
    log.lines().counted()?.write_since(&cleared_lines, &mut rest)?;
    let end = End { totals: header.totals, buffers: stream.buffers.load(SeqCst).into() };
    rest.extend(block::sealed(BlockKind::END, &[end.as_bytes()]));
    header.len.set(header_len);
    header.set_last_pair(log.clock.pair());
    header.close();

    let file = log.backing.open()?;
    file.write_at(&mut [IoSlice::new(&rest)], start.saturating_add(stream.len.load(SeqCst)))?;
    // Freeing the ring's blocks is only a saving.
    let ring = log.geometry.ring() as u64;
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let _ = file.fallocate(hole, ring, log.geometry.tables() as u64 - ring);
    file.write_at(&mut [IoSlice::new(header.as_bytes())], 0)?;
    Ok(true)
}
