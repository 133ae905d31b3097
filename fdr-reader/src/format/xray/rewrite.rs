//! Writes XRay's records as a closed fdr log.
//!
//! Call records drop the two low bits of a time, so each of XRay's ticks becomes four.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use fdr_core::buffer::NewBuffer;
use fdr_core::record::{CallKind, MAX_ARGUMENTS};
use fdr_core::sled_map::Kind;
use fdr_core::{TickRate, Ticks};
use rustc_hash::FxHashMap;

use super::faults::Faults;
use super::ids::Ids;
use super::layout::{self, FileHeader};
use super::record::{Record, ThreadKey};
use crate::error::{Error, Result};
use crate::format::write::{self, LogWriter, ThreadWriter};
use crate::io::Input;
use crate::model::{Argument, Caveat};

const TICK_SCALE: u64 = 4;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// The most threads whose records wait in memory.
const MAX_BUSY_THREADS: usize = 128;
/// The most threads in a log. Random bytes would otherwise make one for each record.
const MAX_THREADS: usize = 1 << 20;

struct Thread {
    writer: ThreadWriter,
    /// Its entries less its exits.
    depth: i64,
    /// XRay's id of its last record, if that is an entry, and the arguments that followed it.
    entry: Option<u32>,
    arguments: Vec<Argument>,
    /// It may have records that wait in memory.
    is_busy: bool,
}

impl Thread {
    fn new(number: usize, key: ThreadKey) -> Thread {
        let start = NewBuffer {
            thread: (number as u32).into(),
            pid: key.pid.into(),
            tid: key.tid.into(),
            ..NewBuffer::default()
        };
        let writer = ThreadWriter::new(start);
        Thread { writer, depth: 0, entry: None, arguments: Vec::new(), is_busy: false }
    }

    /// Writes the arguments of the last entry, since no more can follow.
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
    ids: Ids,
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
        ids: Ids,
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
        Ok(Rewriter {
            faults: Faults::default(),
            path: input.path.clone(),
            log: LogWriter::new(out, own)?,
            ids,
            origin,
            has_rate,
            threads: Vec::new(),
            numbers: FxHashMap::default(),
            current: None,
            busy: Vec::new(),
        })
    }

    /// Says whose records come next.
    #[inline]
    pub fn select(&mut self, key: ThreadKey) -> Result<()> {
        if self.current.is_some_and(|(current, _)| current == key) {
            return Ok(());
        }
        let number = *self.numbers.entry(key).or_insert(self.threads.len());
        if number == MAX_THREADS {
            let found = "it starts as an XRay log, but has over a million threads";
            return Err(Error::NotALog { path: self.path.clone(), found });
        }
        if number == self.threads.len() {
            self.threads.push(Thread::new(number, key));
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
                let sled = (kind == CallKind::Tail).then_some(Kind::Tail);
                let function = self.ids.resolve(id, sled, &self.path)?;
                thread.writer.call(&mut self.log, kind, function, ticks(time), 0)?;
                thread.entry = (kind == CallKind::Entry).then_some(id);
                thread.depth += if kind == CallKind::Entry { 1 } else { -1 };
                self.faults.has_exits_without_entries |= thread.depth < 0;
            }
            Record::Argument(value) => {
                if let Some(id) = thread.entry
                    && thread.arguments.len() < MAX_ARGUMENTS
                {
                    self.ids.resolve(id, Some(Kind::EntryWithArgument), &self.path)?;
                    thread.arguments.push(Argument::Unsigned(value));
                }
            }
            Record::Event { kind: None, bytes: layout::START_EVENT, .. } => {}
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
        self.ids.write(&mut self.log)?;
        self.log.finish()?;
        self.faults.lacks_map = !self.ids.has_map();
        self.faults.has_foreign_ids = self.ids.has_foreign_ids();
        self.faults.lacks_rate = !self.has_rate;
        let mut caveats = Vec::new();
        for (kind, phrase) in self.faults.describe() {
            caveats.push(Caveat::new(kind, format!("{} {phrase}", self.path.display())));
        }
        Ok(caveats)
    }
}
