//! Writes XRay's records as a closed fdr log.
//!
//! Call records drop the two low bits of a time, so each of XRay's ticks becomes four.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use fdr_core::buffer::NewBuffer;
use fdr_core::record::{CallKind, MAX_ARGUMENTS};
use fdr_core::{TickRate, Ticks};
use rustc_hash::FxHashMap;

use super::fdr_mode::MAX_EVENT;
use super::layout::{self, FileHeader};
use super::map::{Functions, Sled};
use super::{Record, ThreadKey};
use crate::format::native::Input;
use crate::format::write::{self, LogWriter, ThreadWriter};
use crate::text::count;
use crate::{Argument, Caveat, CaveatKind, Error, Result};

const TICK_SCALE: u64 = 4;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// The most threads whose records wait in memory.
const MAX_BUSY_THREADS: usize = 128;
/// The most threads in a log. Random bytes would otherwise make one for each record.
const MAX_THREADS: usize = 1 << 20;

/// What was wrong with the file.
#[derive(Default)]
pub(super) struct Faults {
    pub is_cut: bool,
    pub skipped_bytes: u64,
    /// Where whole buffers may have been skipped, in order.
    pub holes: Vec<u64>,
    /// Buffers whose end XRay's runtime dropped.
    pub short_buffers: u64,
    cut_events: u64,
    has_orphans: bool,
}

impl Faults {
    pub fn skip(&mut self, offset: u64, len: u64) {
        self.holes.extend((len > 0).then_some(offset));
        self.skipped_bytes += len;
    }
}

struct Thread {
    writer: ThreadWriter,
    /// Its entries less its exits.
    depth: i64,
    /// XRay's id of its last record, if that is an entry, and the arguments that followed it.
    entry: Option<u32>,
    arguments: Vec<Argument>,
    is_busy: bool,
}

impl Thread {
    #[inline]
    fn end_entry(&mut self) {
        if self.entry.take().is_some() && !self.arguments.is_empty() {
            self.writer.arguments(&self.arguments);
            self.arguments.clear();
        }
    }
}

pub(super) struct Rewriter<'a> {
    pub faults: Faults,
    path: PathBuf,
    log: LogWriter<&'a mut dyn Write>,
    functions: Functions,
    origin: u64,
    has_rate: bool,
    threads: Vec<Thread>,
    numbers: FxHashMap<ThreadKey, usize>,
    current: Option<(ThreadKey, usize)>,
    busy: Vec<usize>,
}

impl<'a> Rewriter<'a> {
    /// Starts a log whose earliest time is `origin`.
    pub fn new(
        input: &Input,
        header: &FileHeader,
        functions: Functions,
        origin: u64,
        out: &'a mut dyn Write,
    ) -> Result<Self> {
        let stated = header.ticks_per_second.get();
        let has_rate = (1..=1000 * NANOS_PER_SECOND).contains(&stated);
        let rate = if has_rate { stated } else { NANOS_PER_SECOND };
        let mut hasher = DefaultHasher::new();
        (input.len, input.padded::<[u8; 4096]>(0)?).hash(&mut hasher);
        let id = u128::from(origin) << 64 | u128::from(hasher.finish());
        let mut own = write::header(id.to_le_bytes(), TickRate::per_second(rate * TICK_SCALE));
        // Where XRay cannot learn the CPU's frequency, its ticks are nanoseconds since 1970.
        let years_2001_to_2096 = NANOS_PER_SECOND.pow(2)..4 * NANOS_PER_SECOND.pow(2);
        if stated == NANOS_PER_SECOND && years_2001_to_2096.contains(&origin) {
            own.start_realtime.set(origin);
        }
        let (faults, threads, numbers, current, busy) = Default::default();
        let (path, log) = (input.path.clone(), LogWriter::new(out, own)?);
        Ok(Rewriter {
            faults,
            path,
            log,
            functions,
            origin,
            has_rate,
            threads,
            numbers,
            current,
            busy,
        })
    }

    /// Says whose records come next.
    #[inline]
    pub fn select(&mut self, key: ThreadKey) -> Result<()> {
        if self.current.is_some_and(|current| current.0 == key) {
            return Ok(());
        }
        let number = *self.numbers.entry(key).or_insert(self.threads.len());
        if number == MAX_THREADS {
            let found = "it starts as an XRay log, but has over a million threads";
            return Err(Error::NotALog { path: self.path.clone(), found });
        } else if number == self.threads.len() {
            let (thread, pid, tid) = ((number as u32).into(), key.0.into(), key.1.into());
            let writer = ThreadWriter::new(NewBuffer { thread, pid, tid, ..NewBuffer::default() });
            let (depth, entry, arguments, is_busy) = Default::default();
            self.threads.push(Thread { writer, depth, entry, arguments, is_busy });
        }
        if !self.threads[number].is_busy {
            if self.busy.len() == MAX_BUSY_THREADS {
                self.flush()?;
            }
            self.threads[number].is_busy = true;
            self.busy.push(number);
        }
        self.current = Some((key, number));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for number in self.busy.drain(..) {
            let thread = &mut self.threads[number];
            thread.end_entry();
            thread.writer.release(&mut self.log)?;
            thread.is_busy = false;
        }
        Ok(())
    }

    /// Says that records of the current thread may be missing here.
    pub fn gap(&mut self) -> Result<()> {
        let Some((_, number)) = self.current else { return Ok(()) };
        let thread = &mut self.threads[number];
        thread.end_entry();
        thread.writer.flush(&mut self.log)?;
        thread.writer.skip(1);
        Ok(())
    }

    #[inline]
    pub fn record(&mut self, record: Record<'_>) -> Result<()> {
        let Some((_, number)) = self.current else { return Ok(()) };
        let thread = &mut self.threads[number];
        let ticks = |time: u64| Ticks(time.saturating_sub(self.origin).saturating_mul(TICK_SCALE));
        match record {
            Record::Call { time, id, kind } => {
                thread.end_entry();
                let sled = (kind == CallKind::Tail).then_some(Sled::TailExit);
                let function = self.functions.resolve(id, sled, &self.path)?;
                thread.writer.call(&mut self.log, kind, function, ticks(time), 0)?;
                thread.entry = (kind == CallKind::Entry).then_some(id);
                thread.depth += if kind == CallKind::Entry { 1 } else { -1 };
                self.faults.has_orphans |= thread.depth < 0;
            }
            Record::Argument(value) => {
                if let Some(id) = thread.entry.filter(|_| thread.arguments.len() < MAX_ARGUMENTS) {
                    self.functions.resolve(id, Some(Sled::EnterWithArgument), &self.path)?;
                    thread.arguments.push(Argument::Unsigned(value));
                }
            }
            Record::Event { kind: None, bytes: layout::START_MARK, .. } => {}
            Record::Event { time, kind, bytes, is_cut } => {
                thread.end_entry();
                thread.writer.event(&mut self.log, ticks(time), kind, bytes)?;
                self.faults.cut_events += u64::from(is_cut);
            }
        }
        Ok(())
    }

    /// Writes the tables, and gives what the user must know.
    pub fn finish(mut self) -> Result<Vec<Caveat>> {
        if self.threads.is_empty() && self.faults.skipped_bytes > 0 {
            let found = "it starts as an XRay log, but holds no record of one";
            return Err(Error::NotALog { path: self.path, found });
        }
        self.flush()?;
        self.functions.write(&mut self.log)?;
        let caveats = self.caveats();
        self.log.finish()?;
        Ok(caveats)
    }

    fn caveats(&self) -> Vec<Caveat> {
        use CaveatKind::*;
        let (faults, mut caveats) = (&self.faults, Vec::new());
        let mut say = |when: bool, kind, what: &str| {
            caveats
                .extend(when.then(|| Caveat::new(kind, format!("{} {what}", self.path.display()))));
        };
        let cure = "--instr-map names the binary or its YAML map";
        say(!self.functions.has_map(), Symbols, &format!("is an XRay log, without names; {cure}"));
        let effect = "which its map does not cover; they show as #ID";
        let foreign = self.functions.has_foreign_ids();
        say(foreign, Symbols, &format!("has calls in shared libraries, {effect}"));
        say(!self.has_rate, Notice, "does not say how fast its clock ran; a tick shows as 1 ns");
        say(faults.is_cut, Cut, "is cut short; its whole records were read");
        let skipped = count(faults.skipped_bytes, "byte");
        say(faults.skipped_bytes > 0, Damaged, &format!("is damaged; {skipped} were skipped"));
        let (short, cause) =
            (count(faults.short_buffers, "buffer"), "XRay drops 16 bytes for each");
        let message = format!("lacks the end of {short} with typed events, since {cause}");
        say(faults.short_buffers > 0, Lost, &message);
        let message = format!("has {} cut to {MAX_EVENT} bytes", count(faults.cut_events, "event"));
        say(faults.cut_events > 0, Lost, &message);
        let cause = "its ring wrapped, records are missing, or tracing began inside those calls";
        say(faults.has_orphans, Overwritten, &format!("has exits without entries: {cause}"));
        caveats
    }
}
