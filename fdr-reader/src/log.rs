//! An open log: its recordings, functions and threads. Each view adds its method in its own file.

use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use fdr_core::Nanos;
use fdr_core::header::Mode;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::native::{Files, Input};
use crate::index::first_pass::{Chunk, Exitless, FirstPass};
use crate::model::caveat::{self, Caveat, CaveatKind};
use crate::model::thread::Threads;
use crate::open::tables::Tables;
use crate::symbols::locations::{self as symbols, Locations};
use crate::{Error, Function, FunctionIndex, Missing, Options, Recording, Result, Thread};

/// One or more log files, read as one.
///
/// Opening reads every record once, on all cores. Records are not kept: each view reads them again.
pub struct Log {
    pub(crate) files: Files,
    pub(crate) options: Options,
    pub(crate) recordings: Vec<Recording>,
    pub(crate) functions: Vec<Function>,
    pub(crate) threads: Threads,
    pub(crate) runs: Vec<Chunk>,
    pub(crate) exitless: Exitless,
    pub(crate) locations: OnceLock<Locations>,
    pub(crate) labels: OnceLock<FxHashMap<FunctionIndex, String>>,
    caveats: Vec<Caveat>,
    start: u64,
}

impl Log {
    /// Opens a log, or the `*.fdr` and `*.fdr.live` files in a directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Log> {
        Self::open_with([path], &Options::default())
    }

    /// Opens several logs or directories as one.
    pub fn open_with(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &Options,
    ) -> Result<Log> {
        let mut files = Files::default();
        paths.into_iter().try_for_each(|path| files.add_path(path.as_ref(), options))?;
        Self::read(files, options)
    }

    /// Opens a log that is in memory.
    pub fn from_bytes(bytes: Vec<u8>, options: &Options) -> Result<Log> {
        let mut files = Files::default();
        files.add(Input::memory("the log".into(), bytes), options)?;
        Self::read(files, options)
    }

    fn read(mut files: Files, options: &Options) -> Result<Log> {
        let mut rescanned = false;
        loop {
            let began = files.parts.iter().map(|part| part.header.start_realtime.get());
            let (start, mut tables) = (began.min().unwrap_or(0), Tables::new(files.bytes()));
            let mut recordings = assemble(&files, start, options, &mut tables)?;
            let survey = |recordings: &[Recording], exitless: &Exitless| -> Result<_> {
                let mut threads = Threads::gather(&files, recordings, options)?;
                Ok((FirstPass::make(&files, recordings, &mut threads, exitless, options)?, threads))
            };
            let (mut found, mut threads) = survey(&recordings, &Exitless::default())?;
            if !found.damaged.is_empty() {
                // A wrong length may have hidden sound blocks; a careful scan finds them.
                if std::mem::replace(&mut rescanned, true) {
                    discard(&mut files, &found);
                } else {
                    files.rescan()?;
                }
                continue;
            }
            if !found.unknown.is_empty() {
                for &(recording, id) in &found.unknown {
                    tables.invent(&mut recordings[recording], id);
                    recordings[recording].has_counters = false;
                }
                let message = "some functions are missing from the log's table; they show as #ID";
                tables.caveats.push(Caveat::new(CaveatKind::Damaged, message));
                (found, threads) = survey(&recordings, &Exitless::default())?;
            }
            let exitless = std::mem::take(&mut found.exitless);
            if !exitless.is_empty() {
                (found, threads) = survey(&recordings, &exitless)?;
            }
            if found.overruns > 0 {
                let message = format!("{} buffers end inside a record", found.overruns);
                tables.caveats.push(Caveat::new(CaveatKind::Damaged, message));
            }
            let log = Log {
                files,
                options: options.clone(),
                recordings,
                functions: tables.catalog.functions,
                threads,
                runs: found.runs,
                exitless,
                locations: OnceLock::new(),
                labels: OnceLock::new(),
                caveats: tables.caveats,
                start,
            };
            return log.complete();
        }
    }

    fn complete(mut self) -> Result<Log> {
        symbols::name_stripped(&mut self.functions, &self.options);
        if !self.options.functions.is_empty() {
            for function in &mut self.functions {
                function.selected = self.options.keeps_function(function.name());
            }
        }
        if self.recordings.iter().any(|recording| !recording.has_counters) {
            self.count_records()?;
        }
        let parts = self.files.parts.iter().flat_map(|part| &part.caveats);
        let mut caveats: Vec<_> = self.files.caveats.iter().chain(parts).cloned().collect();
        caveats.append(&mut self.caveats);
        caveats.extend(caveat::describe(&self));
        let mut seen = FxHashSet::default();
        caveats.retain(|caveat| seen.insert(caveat.message.clone()));
        Ok(Log { caveats, ..self })
    }

    /// The recordings in the files, in the order given.
    pub fn recordings(&self) -> &[Recording] {
        &self.recordings
    }

    /// Every instrumented function. One build's functions are here once, however often it ran.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The function at `index`.
    ///
    /// # Panics
    ///
    /// If the index is from another log.
    pub fn function(&self, index: FunctionIndex) -> &Function {
        &self.functions[index.get()]
    }

    /// The threads that have records and pass the filters, by recording and number.
    pub fn threads(&self) -> &[Thread] {
        &self.threads.all
    }

    /// When the earliest recording began. All times count from here.
    pub fn start_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.start)
    }

    /// The time from the first record to the last, inside the windows. `None` without records.
    pub fn span(&self) -> Option<std::ops::RangeInclusive<Nanos>> {
        let spans = self.threads().iter().filter(|thread| thread.events > 0).map(|thread| {
            let marks = &self.recordings[thread.recording].marks;
            let opens = marks.iter().find(|mark| mark.inside).map_or(0, |mark| mark.time);
            let closes = marks.iter().rposition(|mark| mark.inside).and_then(|i| marks.get(i + 1));
            let closes = closes.map_or(u64::MAX, |mark| mark.time.saturating_sub(1));
            (thread.start.0.max(opens), thread.end.0.min(closes))
        });
        let (start, end) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(Nanos(start)..=Nanos(end.max(start)))
    }

    /// The entries, exits and custom events that are in the log and pass the thread and time filters.
    pub fn events(&self) -> u64 {
        self.threads().iter().map(|thread| thread.events).sum()
    }

    /// The number of sound buffers, copies aside.
    pub fn buffers(&self) -> usize {
        self.threads.buffers.len()
    }

    /// What the log does not hold.
    pub fn missing(&self) -> Missing {
        let all = self.recordings.iter().map(|recording| recording.missing);
        all.fold(Missing::default(), |sum, one| sum.combine(one, u64::saturating_add))
    }

    /// What a reader of any view must know: loss, damage, windows, filters and the recorder's notices.
    pub fn caveats(&self) -> &[Caveat] {
        &self.caveats
    }

    /// Whether processes were still writing one of the files when it was opened.
    pub fn is_running(&self) -> bool {
        self.files.parts.iter().any(|part| part.running)
    }

    /// False if all recordings were made in `count` mode.
    pub fn has_times(&self) -> bool {
        self.recordings.iter().any(|recording| recording.mode != Mode::Count)
    }

    pub(crate) fn need_times(&self) -> Result<()> {
        if self.has_times() { Ok(()) } else { Err(Error::NoTimes) }
    }
}

fn assemble(
    files: &Files,
    start: u64,
    options: &Options,
    tables: &mut Tables,
) -> Result<Vec<Recording>> {
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
    for (index, part) in files.parts.iter().enumerate() {
        let place = *places.entry(part.header.recording_id).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(index);
    }
    let one = |parts| Recording::assemble(files, parts, start, options, tables);
    groups.into_iter().map(one).collect()
}

/// Drops the buffers that cannot be read although their checksums, if they have any, are right.
fn discard(files: &mut Files, survey: &FirstPass) {
    let damaged: FxHashSet<_> = survey.damaged.iter().map(|at| (at.input, at.offset)).collect();
    for part in &mut files.parts {
        let before = part.buffers.len();
        part.buffers.retain(|buffer| !damaged.contains(&(buffer.place.input, buffer.place.offset)));
        part.lost_buffers |= part.buffers.len() < before;
    }
    let message = format!("{} malformed buffers were skipped", damaged.len());
    files.caveats.push(Caveat::new(CaveatKind::Damaged, message));
}
