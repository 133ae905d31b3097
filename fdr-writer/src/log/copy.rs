//! Copies a live log, or a part of it, as a closed log. No recording thread waits for this.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fdr_core::block::{self, BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::header::{Header, Mode, Totals};
use fdr_core::record::Records;
use fdr_core::table::{End, Trigger};
use fdr_core::{Ticks, slot};
use zerocopy::{FromBytes, IntoBytes};

use super::Log;
use super::counters::Counts;
use super::ring::SAVED;

/// A shorter stream is copied when its log is closed, which leaves no hole in the file.
const COPIED_STREAM: u64 = 256 << 20;

/// What to copy. The default is everything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Part {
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
pub struct Round {
    until: Ticks,
    counts: Counts,
    totals: Totals,
}

fn subtract(now: Totals, earlier: Totals) -> Totals {
    let [now, earlier]: [[u64; 4]; 2] = zerocopy::transmute!([now, earlier]);
    zerocopy::transmute!(std::array::from_fn::<u64, 4, _>(
        |index| now[index].saturating_sub(earlier[index])
    ))
}

impl Log {
    /// Writes a part of the log.
    pub fn write(&self, part: &Part, out: &mut dyn Write) -> io::Result<()> {
        self.write_round(part, &Round::default(), out).map(drop)
    }

    /// Writes what has happened since `earlier`, and says where that leaves the series.
    pub fn write_round(
        &self,
        part: &Part,
        earlier: &Round,
        out: &mut dyn Write,
    ) -> io::Result<Round> {
        // The window closes before the counters are read, so every call in it has been counted.
        let until = part.until.unwrap_or_else(|| self.clock.now());
        let (counts, cleared) = self.counts();
        let mut header = self.header();
        let totals = header.totals;
        let whole_since = Ticks(header.window_start.get());
        let since = part.since.max(earlier.until).max(whole_since);
        let is_new_round = earlier.until > whole_since;
        let (counted, totals_before) = if is_new_round {
            (counts.since(&earlier.counts), earlier.totals)
        } else {
            (counts.since(&cleared), Totals::default())
        };
        if is_new_round {
            header.cleared_at.set(earlier.until.0);
        }
        if self.mode != Mode::Count {
            header.window_start.set(since.0);
        }
        // A recording that has ended has no window to speak of.
        if part.until.is_some() || self.control().closed.load(Relaxed) == 0 {
            header.window_end.set(until.0);
        }
        header.totals = subtract(totals, totals_before);
        if !part.has_other_clock {
            header.set_last_pair(self.clock.pair());
        }
        header.close();

        let mut out = BufWriter::with_capacity(256 << 10, out);
        out.write_all(header.as_bytes())?;
        if let Some(trigger) = &part.trigger {
            out.write_all(&block::sealed(BlockKind::TRIGGER, &[trigger.as_bytes()]))?;
        }
        self.write_tables(&counted, &mut out)?;
        let wanted = |start: &NewBuffer| {
            start.ticks.get() <= header.window_end.get()
                && part.thread.is_none_or(|thread| thread == start.thread.get())
        };
        let (buffers, missed) =
            self.write_buffers(since, &wanted, header.min_duration.get() != 0, &mut out)?;

        let mut end = End { totals: header.totals, buffers: buffers.into() };
        if since > whole_since && !missed {
            end.totals.overwritten_events.set(0);
        } else if missed {
            // What the ring overwrote during the copy is missing from it too.
            let now = subtract(self.header().totals, totals_before);
            end.totals.overwritten_events = now.overwritten_events;
        }
        self.check_whole()?;
        out.write_all(&block::sealed(BlockKind::END, &[end.as_bytes()]))?;
        out.flush()?;
        Ok(Round { until, counts, totals })
    }

    fn write_tables(&self, counts: &Counts, out: &mut dyn Write) -> io::Result<()> {
        let copied = [BlockKind::PROGRAM, BlockKind::OBJECT, BlockKind::SWITCH, BlockKind::NOTICE];
        for table in self.all_blocks().filter(|table| copied.contains(&table.kind)) {
            out.write_all(table.sealed()?.as_bytes())?;
        }
        let counts = if counts.0.is_empty() { &[0, 0] } else { &counts.0[..] };
        out.write_all(&block::sealed(BlockKind::COUNTERS, &[bytemuck::cast_slice(counts)]))
    }

    /// Writes the wanted buffers that reach past `since`. Gives their number, and whether the ring
    /// has overwritten any such buffer.
    fn write_buffers(
        &self,
        since: Ticks,
        wanted: &dyn Fn(&NewBuffer) -> bool,
        takes_back: bool,
        out: &mut dyn Write,
    ) -> io::Result<(u64, bool)> {
        let times =
            (0..).zip(self.slot_times()).map(|(slot, time)| (time.load(Relaxed) & !SAVED, slot));
        let mut slots: Vec<(u64, u32)> =
            times.filter(|&(time, _)| time >= since.0.max(1)).collect();
        slots.sort_unstable();
        // Oldest first, to stay ahead of the threads that recycle them. Once those have caught up,
        // they could stay ahead to the end, so the rest goes newest first.
        let (mut slots, mut is_overtaken) = (slots.into_iter(), false);
        let slots = std::iter::from_fn(|| {
            let (time, number) = if is_overtaken { slots.next_back() } else { slots.next() }?;
            is_overtaken |= self.control().recycled_until.load(Relaxed) >= time;
            Some(number)
        });

        let (mut copied, mut written) = (Vec::new(), HashSet::new());
        let key = |start: &NewBuffer| (start.thread.get(), start.sequence.get());
        for number in slots {
            copied.clear();
            slot::copy(self.slot(number), takes_back, &mut copied);
            for bytes in slot::blocks(&mut copied) {
                let Ok((BufferHeader { mut block, start, .. }, _)) =
                    BufferHeader::read_from_prefix(bytes)
                else {
                    continue;
                };
                if wanted(&start) && written.insert(key(&start)) {
                    let body = &bytes[size_of::<BlockHeader>()..];
                    block.seal(body);
                    out.write_all(block.as_bytes())?;
                    out.write_all(body)?;
                }
            }
        }

        let mut buffers = written.len() as u64;
        let recycled = self.control().recycled_until.load(Relaxed) >= since.0.max(1);
        if recycled && self.mode == Mode::Stream {
            // A saved buffer does not say when it ends, so one from before `since` is held back until
            // the thread's next shows whether it reaches that far.
            let mut before = std::collections::HashMap::<u32, (u32, Vec<u8>)>::new();
            self.read_saved(|BufferHeader { start, .. }, bytes| {
                if start.ticks.get() < since.0 && wanted(start) {
                    let latest = before.entry(start.thread.get()).or_default();
                    if start.sequence.get() >= latest.0 {
                        *latest = (start.sequence.get(), bytes.to_vec());
                    }
                } else if wanted(start) && !written.contains(&key(start)) {
                    buffers += 1;
                    out.write_all(bytes)?;
                }
                Ok(())
            })?;
            for (thread, (sequence, bytes)) in before {
                if !written.contains(&(thread, sequence)) {
                    buffers += 1;
                    out.write_all(&bytes)?;
                }
            }
        }
        Ok((buffers, recycled && self.mode == Mode::Ring))
    }

    /// The time of the latest record in the ring of a recording that has ended.
    pub fn latest_record(&self) -> Ticks {
        let mut latest = Ticks(0);
        for slot in 0..self.geometry.slot_count as u32 {
            let mut copied = Vec::new();
            slot::copy(self.slot(slot), false, &mut copied);
            for buffer in slot::blocks(&mut copied) {
                let records = Records::new(&buffer[BufferHeader::RECORDS_OFFSET..]);
                latest =
                    records.flatten().filter_map(super::ring::event_time).fold(latest, Ticks::max);
            }
        }
        latest
    }

    /// Closes a long stream where it lies, since copying it would take as long as recording it.
    /// Says whether it did. No process may be recording.
    pub fn close_in_place(&self) -> io::Result<bool> {
        let (stream, start) = (&self.control().stream, self.geometry.end() as u64);
        let Ok(header_len) = u32::try_from(start) else { return Ok(false) };
        // An unfinished save has left a gap, which in a closed log would be damage.
        if stream.len.load(SeqCst) < COPIED_STREAM || stream.unfinished.load(SeqCst) != 0 {
            return Ok(false);
        }
        self.save_the_rest()?;
        let (counts, cleared) = self.counts();
        let mut header: Header = self.header();
        let mut rest = Vec::new();
        self.write_tables(&counts.since(&cleared), &mut rest)?;
        let end = End { totals: header.totals, buffers: stream.buffers.load(SeqCst).into() };
        rest.extend(block::sealed(BlockKind::END, &[end.as_bytes()]));
        header.len.set(header_len);
        header.set_last_pair(self.clock.pair());
        header.close();

        let file = self.backing.open()?;
        file.write_at(&mut [io::IoSlice::new(&rest)], start + stream.len.load(SeqCst))?;
        // Freeing the ring's blocks is only a saving.
        let ring = self.geometry.ring() as u64;
        let _ = file.fallocate(
            libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE,
            ring,
            self.geometry.tables() as u64 - ring,
        );
        file.into_file().write_all_at(header.as_bytes(), 0).map(|()| true)
    }
}
