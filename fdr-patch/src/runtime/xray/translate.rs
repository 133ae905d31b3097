//! Turns a closed fdr log, as the recorder writes it, into each thread's calls as XRay logs them.
//!
//! Only this process's records of patched functions come through, with XRay's ids. Their times are
//! `CLOCK_REALTIME` in nanoseconds, as in XRay without a TSC, so that all rounds have one clock.
//! A buffer is held only until the one before it has come, so memory stays near the ring's size.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::BufferHeader;
use fdr_core::header::{Header, Mode};
use fdr_core::record::{self, CallKind, EndReason, MetaKind, Record, Records};
use fdr_core::table::End;
use fdr_core::xray::{self, Call};
use fdr_core::{Nanos, TickRate, Ticks};
use fdr_writer::__internal::sys;
use zerocopy::{FromBytes, FromZeros};

use super::objects;

/// The rate of the times that a [`Sink`] gets.
pub fn rate() -> TickRate {
    TickRate::per_second(1_000_000_000)
}

/// Which calls a mode leaves out.
#[derive(Clone, Copy)]
pub struct Filter {
    /// A shorter call is left out, unless something inside it stays.
    pub threshold: Nanos,
    /// Whether a call with an argument stays however short it is.
    pub keeps_arguments: bool,
    /// A call with this many callers is left out.
    pub max_depth: usize,
}

/// Whose records these are.
#[derive(Clone, Copy)]
pub struct Origin {
    /// The recorder's number of the thread, which unlike its id is never reused.
    pub number: u32,
    pub thread: xray::Thread,
    /// What to subtract from a time to get `CLOCK_MONOTONIC`.
    pub boot: u64,
}

/// Takes each thread's records, in order.
pub trait Sink {
    fn call(&mut self, origin: &Origin, call: &Call) -> io::Result<()>;

    fn event(&mut self, _: &Origin, _ticks: Ticks, _kind: Option<u16>, _payload: &[u8]) {}

    fn thread_ended(&mut self, _: &Origin) {}

    /// Says how many events a ring has overwritten.
    fn overwritten(&mut self, _events: u64) {}
}

/// What carries over from one buffer of a thread to the next.
#[derive(Default)]
struct Thread {
    next_sequence: u32,
    early: BTreeMap<u32, Vec<u8>>,
    latest: Ticks,
    /// The stack pointers of the open calls, which also tell when a throw has left some.
    frames: Vec<u64>,
    /// The innermost entries, which an exit may still take back.
    undecided: Vec<Call>,
}

impl Thread {
    /// The number of callers, or 0 for an exit whose entry is not in the log.
    fn depth(&mut self, call: &record::Call) -> usize {
        while self.frames.pop_if(|frame| *frame < call.stack).is_some() {}
        let was_open = self.frames.pop_if(|frame| *frame == call.stack).is_some();
        let callers = self.frames.len();
        if call.kind == CallKind::Entry {
            self.frames.push(call.stack);
        }
        if was_open || call.kind == CallKind::Entry { callers } else { 0 }
    }

    fn keep_undecided(&mut self, origin: &Origin, sink: &mut dyn Sink) -> io::Result<()> {
        self.undecided.drain(..).try_for_each(|entry| sink.call(origin, &entry))
    }
}

struct Decoder<'a> {
    filter: Filter,
    sink: &'a mut dyn Sink,
    header: Header,
}

impl Decoder<'_> {
    fn origin(&self, BufferHeader { start, .. }: &BufferHeader) -> Origin {
        Origin {
            number: start.thread.get(),
            thread: xray::Thread { pid: start.pid.get(), tid: start.tid.get() },
            boot: self.header.start_realtime.get().wrapping_sub(self.header.start_monotonic.get()),
        }
    }

    /// The time for the sink, unless it is outside the round.
    fn time(&self, thread: &mut Thread, ticks: Ticks) -> Option<Ticks> {
        let header = &self.header;
        thread.latest = thread.latest.max(ticks);
        let since_start =
            header.rate().to_nanos(thread.latest.since(Ticks(header.start_ticks.get())));
        (header.window_start.get()..=header.window_end.get())
            .contains(&ticks.0)
            .then(|| Ticks(header.start_realtime.get() + since_start.0))
    }

    fn call(&mut self, thread: &mut Thread, origin: &Origin, call: Call) -> io::Result<()> {
        let Filter { threshold, keeps_arguments, .. } = self.filter;
        let is_short = |entry: &mut Call| {
            entry.function == call.function && call.ticks.since(entry.ticks).0 < threshold.0
        };
        if call.kind == CallKind::Entry && !(keeps_arguments && call.argument.is_some()) {
            thread.undecided.push(call);
        } else if call.kind == CallKind::Entry || thread.undecided.pop_if(is_short).is_none() {
            thread.keep_undecided(origin, self.sink)?;
            self.sink.call(origin, &call)?;
        }
        Ok(())
    }

    fn buffer(&mut self, thread: &mut Thread, origin: &Origin, bytes: &[u8]) -> io::Result<()> {
        let mut records = Records::new(&bytes[BufferHeader::RECORDS_OFFSET..]).flatten().peekable();
        while let Some(record) = records.next() {
            match record {
                Record::Call(call) => {
                    let argument = match records.peek() {
                        Some(Record::Meta(meta)) if meta.kind == MetaKind::ARGUMENTS => {
                            meta.payload.first_chunk().copied().map(u64::from_le_bytes)
                        }
                        _ => None,
                    };
                    if let Some((function, ticks)) =
                        xray_id(&call).zip(self.time(thread, call.ticks))
                        && thread.depth(&call) < self.filter.max_depth
                    {
                        self.call(
                            thread,
                            origin,
                            Call { kind: call.kind, function, ticks, argument },
                        )?;
                    }
                }
                Record::Meta(meta) if meta.kind == MetaKind::END_OF_BUFFER => {
                    if meta.value == u64::from(EndReason::THREAD_ENDED.0) {
                        thread.keep_undecided(origin, self.sink)?;
                        self.sink.thread_ended(origin);
                    }
                }
                Record::Meta(meta) => {
                    if let Some((ticks, payload)) = meta.event()
                        && let Some(ticks) = self.time(thread, ticks)
                    {
                        thread.keep_undecided(origin, self.sink)?;
                        let kind = meta.value.checked_sub(1).map(|kind| kind as u16);
                        self.sink.event(origin, ticks, kind, payload);
                    }
                }
            }
        }
        Ok(())
    }
}

/// XRay's id for the function of a call, if the program patched it.
fn xray_id(call: &record::Call) -> Option<u32> {
    let candidates =
        objects::all().filter(|object| object.added <= call.ticks).filter_map(|object| {
            let first = Some(object.first_recorded.load(Relaxed)).filter(|&first| first != 0)?;
            object.at(call.function.0.wrapping_sub(first))
        });
    candidates.last().filter(|(_, function)| function.was_patched.load(Relaxed)).map(|(id, _)| id)
}

pub struct Translator<'a> {
    decoder: Decoder<'a>,
    has_header: bool,
    /// The start of a block that has not all come.
    unread: Vec<u8>,
    threads: BTreeMap<u32, (Origin, Thread)>,
}

impl<'a> Translator<'a> {
    pub fn new(filter: Filter, sink: &'a mut dyn Sink) -> Self {
        let decoder = Decoder { filter, sink, header: Header::new_zeroed() };
        Translator { decoder, has_header: false, unread: Vec::new(), threads: BTreeMap::new() }
    }

    /// Reads the header or the block that `bytes` start with. Gives its length, or 0 if it is cut.
    fn step(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.has_header {
            let Ok((header, _)) = Header::read_from_prefix(bytes) else { return Ok(0) };
            (self.decoder.header, self.has_header) = (header, true);
            if self.decoder.header.mode() == Some(Mode::Count) {
                sys::warn(
                    "the XRay log is empty, since fdr is only counting; use ring or stream mode",
                );
            }
            return Ok(size_of::<Header>());
        }
        let Ok((block, _)) = BlockHeader::ref_from_prefix(bytes) else { return Ok(0) };
        let Some(bytes) = bytes.get(..block.len.get() as usize) else { return Ok(0) };
        if block.kind == BlockKind::BUFFER
            && let Ok((buffer, _)) = BufferHeader::ref_from_prefix(bytes)
            && buffer.start.pid.get() == sys::pid()
        {
            let origin = self.decoder.origin(buffer);
            let (_, thread) =
                self.threads.entry(origin.number).or_insert((origin, Thread::default()));
            thread.early.insert(buffer.start.sequence.get(), bytes.to_vec());
            while let Some(bytes) = thread.early.remove(&thread.next_sequence) {
                thread.next_sequence += 1;
                self.decoder.buffer(thread, &origin, &bytes)?;
            }
        } else if block.kind == BlockKind::END
            && let Ok((End { totals, .. }, _)) =
                End::ref_from_prefix(&bytes[size_of::<BlockHeader>()..])
        {
            self.decoder.sink.overwritten(totals.overwritten_events.get());
            // XRay's formats have no place for this.
            if let lost @ 1.. = totals.lost_events.get() {
                sys::warn(format_args!(
                    "the XRay log lacks {lost} events that could not be recorded"
                ));
            }
        }
        Ok(bytes.len())
    }

    /// Translates the buffers that follow a gap.
    pub fn finish(mut self) -> io::Result<()> {
        for (origin, mut thread) in self.threads.into_values() {
            for (sequence, bytes) in std::mem::take(&mut thread.early) {
                if std::mem::replace(&mut thread.next_sequence, sequence + 1) != sequence {
                    thread.keep_undecided(&origin, self.decoder.sink)?;
                }
                self.decoder.buffer(&mut thread, &origin, &bytes)?;
            }
            thread.keep_undecided(&origin, self.decoder.sink)?;
        }
        Ok(())
    }
}

impl Write for Translator<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut unread, mut read) = (std::mem::take(&mut self.unread), 0);
        unread.extend_from_slice(bytes);
        while let len @ 1.. = self.step(&unread[read..])? {
            read += len;
        }
        unread.drain(..read);
        self.unread = unread;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
