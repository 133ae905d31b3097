//! Turns a closed fdr log, as the recorder writes it, into each thread's calls as XRay logs them.
//!
//! Only this process's records of patched functions come through, with XRay's ids. Their times are
//! `CLOCK_REALTIME` in nanoseconds, as in XRay without a TSC, so that all of its logs have one clock.
//! A buffer is held only until the one before it has come, so memory stays near the ring's size.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::buffer::BufferHeader;
use fdr_core::closed::{Item, Splitter};
use fdr_core::header::{Header, Mode, Totals};
use fdr_core::metadata::{Standalone, Trailer};
use fdr_core::nesting::Depth;
use fdr_core::order::BufferOrder;
use fdr_core::record::{self, CallKind, Meta, Record, Records};
use fdr_core::xray::{self, Call};
use fdr_core::{Nanos, TickRate, Ticks};
use fdr_writer::interface::system;
use zerocopy::FromZeros;

use super::objects;

/// The rate of the times that a [`XrayLog`] gets.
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
pub trait XrayLog {
    fn call(&mut self, origin: &Origin, call: &Call) -> io::Result<()>;

    fn event(&mut self, _: &Origin, _ticks: Ticks, _kind: Option<u16>, _payload: &[u8]) {}

    fn thread_ended(&mut self, _: &Origin) {}

    /// Says how many events a ring has overwritten.
    fn overwritten(&mut self, _events: u64) {}
}

/// What carries over from one buffer of a thread to the next.
struct Thread {
    origin: Origin,
    /// The records of the buffers that wait for an earlier one.
    waiting: BufferOrder<Vec<u8>>,
    latest: Ticks,
    depth: Depth,
    /// The innermost entries, which an exit may still take back.
    undecided: Vec<Call>,
}

impl Thread {
    fn new(header: &Header, BufferHeader { start, .. }: &BufferHeader) -> Thread {
        let origin = Origin {
            number: start.thread.get(),
            thread: xray::Thread { pid: start.pid.get(), tid: start.tid.get() },
            boot: header.start_realtime.get().wrapping_sub(header.start_monotonic.get()),
        };
        Thread {
            origin,
            waiting: BufferOrder::default(),
            latest: Ticks(0),
            depth: Depth::default(),
            undecided: Vec::new(),
        }
    }

    fn keep_undecided(&mut self, log: &mut dyn XrayLog) -> io::Result<()> {
        for entry in self.undecided.drain(..) {
            log.call(&self.origin, &entry)?;
        }
        Ok(())
    }
}

/// Gives the log the records that pass the filter.
struct Decoder<'a> {
    filter: Filter,
    log: &'a mut dyn XrayLog,
    header: Header,
}

impl Decoder<'_> {
    fn buffer(&mut self, thread: &mut Thread, bytes: &[u8]) -> io::Result<()> {
        let mut records = Records::new(bytes);
        while let Some(Ok(record)) = records.next() {
            match record {
                Record::Call(call) => self.call(thread, &call, &Trailer::read(records.rest()))?,
                Record::Meta(meta) => self.metadata(thread, &meta)?,
            }
        }
        Ok(())
    }

    fn call(
        &mut self,
        thread: &mut Thread,
        call: &record::Call,
        trailer: &Trailer<'_>,
    ) -> io::Result<()> {
        let Some(ticks) = self.time(thread, call.ticks) else { return Ok(()) };
        let Some(function) = xray_id(call) else { return Ok(()) };
        let callers = match call.kind {
            CallKind::Entry => thread.depth.enter(call.stack),
            CallKind::Exit | CallKind::Tail => thread.depth.exit(call.stack).unwrap_or(0),
        };
        if callers >= self.filter.max_depth {
            return Ok(());
        }
        let argument = trailer.arguments().next().map(|(_, bits)| bits);
        self.apply_threshold(thread, Call { kind: call.kind, function, ticks, argument })
    }

    /// Holds an entry back until it is known whether its call stays.
    fn apply_threshold(&mut self, thread: &mut Thread, call: Call) -> io::Result<()> {
        let Filter { threshold, keeps_arguments, .. } = self.filter;
        if call.kind == CallKind::Entry {
            let always_stays = keeps_arguments && call.argument.is_some();
            if !always_stays {
                thread.undecided.push(call);
                return Ok(());
            }
        } else if let Some(entry) = thread.undecided.last()
            && entry.function == call.function
            && call.ticks.since(entry.ticks).0 < threshold.0
        {
            thread.undecided.pop();
            return Ok(());
        }
        thread.keep_undecided(self.log)?;
        self.log.call(&thread.origin, &call)
    }

    fn metadata(&mut self, thread: &mut Thread, meta: &Meta<'_>) -> io::Result<()> {
        match Standalone::read(meta) {
            Some(Standalone::EndOfBuffer { thread_ended: true }) => {
                thread.keep_undecided(self.log)?;
                self.log.thread_ended(&thread.origin);
            }
            Some(Standalone::Event { ticks, kind, bytes }) => {
                if let Some(ticks) = self.time(thread, ticks) {
                    thread.keep_undecided(self.log)?;
                    self.log.event(&thread.origin, ticks, kind.map(|kind| kind as u16), bytes);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The time for the log, unless it is outside the log's window.
    fn time(&self, thread: &mut Thread, ticks: Ticks) -> Option<Ticks> {
        let header = &self.header;
        thread.latest = thread.latest.max(ticks);
        if !(header.window_start.get()..=header.window_end.get()).contains(&ticks.0) {
            return None;
        }
        let since_start = thread.latest.since(Ticks(header.start_ticks.get()));
        Some(Ticks(header.start_realtime.get() + header.rate().to_nanos(since_start).0))
    }

    fn begin(&mut self, header: &Header) {
        self.header = header.clone();
        if header.mode() == Some(Mode::Count) {
            system::warn(
                "the XRay log is empty, since fdr is only counting; use ring or stream mode",
            );
        }
    }

    fn end(&mut self, totals: Totals) {
        self.log.overwritten(totals.overwritten_events.get());
        // XRay's formats have no place for this.
        let lost = totals.lost_events.get();
        if lost > 0 {
            system::warn(format_args!(
                "the XRay log lacks {lost} events that could not be recorded"
            ));
        }
    }
}

/// XRay's id for the function of a call, if the program patched it.
fn xray_id(call: &record::Call) -> Option<u32> {
    let mut found = None;
    // A library that is loaded again has the same ids in the log, and new ones in XRay.
    for object in objects::all() {
        let first = object.first_recorded.load(Relaxed);
        if object.added <= call.ticks && first != 0 {
            found = object.at(call.function.0.wrapping_sub(first)).or(found);
        }
    }
    let (id, function) = found?;
    function.was_patched.load(Relaxed).then_some(id)
}

/// Takes a closed log through [`Write`].
pub struct Translator<'a> {
    decoder: Decoder<'a>,
    splitter: Splitter,
    threads: BTreeMap<u32, Thread>,
}

impl<'a> Translator<'a> {
    pub fn new(filter: Filter, log: &'a mut dyn XrayLog) -> Self {
        let decoder = Decoder { filter, log, header: Header::new_zeroed() };
        Translator { decoder, splitter: Splitter::default(), threads: BTreeMap::new() }
    }

    /// Translates the buffers that follow a gap.
    pub fn finish(mut self) -> io::Result<()> {
        for mut thread in self.threads.into_values() {
            while let Some(next) = thread.waiting.pop() {
                if next.follows_gap {
                    thread.keep_undecided(self.decoder.log)?;
                }
                self.decoder.buffer(&mut thread, &next.buffer)?;
            }
            thread.keep_undecided(self.decoder.log)?;
        }
        Ok(())
    }
}

impl Write for Translator<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.splitter.push(bytes);
        while let Some(item) = self.splitter.pop().map_err(io::Error::other)? {
            match item {
                Item::Header(header) => self.decoder.begin(header),
                Item::Buffer(buffer, records) if buffer.start.pid.get() == system::pid() => {
                    let new = || Thread::new(&self.decoder.header, buffer);
                    let thread = self.threads.entry(buffer.start.thread.get()).or_insert_with(new);
                    let sequence = buffer.start.sequence.get();
                    thread.waiting.insert(sequence, buffer.block.len.get(), records.to_vec());
                    while let Some(records) = thread.waiting.pop_adjacent() {
                        self.decoder.buffer(thread, &records)?;
                    }
                }
                Item::End(end) => self.decoder.end(end.totals),
                Item::Buffer(..) | Item::Other => {}
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
