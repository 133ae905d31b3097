//! One recording, put together from all of its dumps and snapshots that were given.
//!
//! Parts with one recording id overlap. Their windows are united, and [`Intervals`] combines their
//! counters.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fdr_core::block::BlockKind;
use fdr_core::header::{Header, Mode};
use fdr_core::{Nanos, TickRate};

use crate::clock::{Clock, NEVER, Pair};
use crate::format::native::{Files, RawLog};
use crate::model::caveat::{Caveat, CaveatKind};
use crate::open::counters::Intervals;
use crate::open::tables::{Counts, Tables};
use crate::stack::{Boundary, BoundaryKind, IdInfo, Switches};
use crate::{FunctionIndex, Object, Options, Result};

/// A writer adds no more Switch blocks once they take this many bytes.
const SWITCH_BYTES: u64 = 8 << 20;

/// One run of `fdr record` or of the library, with all of its processes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recording {
    /// The same in all of its dumps and snapshots.
    pub id: [u8; 16],
    /// The files that it was read from.
    pub paths: Vec<PathBuf>,
    /// The host's name.
    pub host: Arc<str>,
    /// What it keeps.
    pub mode: Mode,
    /// Whether it was read from the live layout, which running and killed programs leave.
    pub is_live: bool,
    /// When it began.
    pub start_time: SystemTime,
    /// How fast its clock ran, as measured at its start. Times are corrected by later readings.
    pub rate: TickRate,
    /// Calls shorter than this may have been taken back.
    pub min_duration: Nanos,
    /// The times that its snapshots or rounds stand for. Empty if it stands for the whole run.
    pub windows: Vec<RangeInclusive<Nanos>>,
    /// What it does not hold.
    pub missing: Missing,
    /// The executables that its processes ran, by number.
    pub programs: BTreeMap<u32, Arc<Path>>,
    /// The instrumented files that they loaded.
    pub objects: Vec<Arc<Object>>,
    /// When functions were turned on or off, in order of time.
    pub switches: Vec<Switch>,
    /// Why its snapshots were saved, in order of time.
    pub triggers: Vec<Trigger>,
    pub(crate) parts: Vec<usize>,
    pub(crate) slots: Vec<IdInfo>,
    pub(crate) clock: Clock,
    pub(crate) marks: Vec<Boundary>,
    pub(crate) switch_times: Arc<Switches>,
    /// The writer had room for every Switch block.
    pub(crate) has_all_switches: bool,
    /// Every call reached a counter that is in the log.
    pub(crate) counted: bool,
    /// The counters are there, though perhaps not all calls are in them.
    pub(crate) has_counters: bool,
    /// No thread's last buffer can be missing.
    pub(crate) has_all_ends: bool,
}

/// Counts of what a log does not hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missing {
    /// Events that could not be recorded.
    pub lost_events: u64,
    /// Events that the ring overwrote.
    pub overwritten_events: u64,
    /// Events taken back because their call was under the minimum duration.
    pub filtered_events: u64,
    /// Calls that reached no counter.
    pub uncounted_calls: u64,
    /// Triggers that got no snapshot.
    pub skipped_triggers: u64,
}

impl Missing {
    pub(crate) fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Missing {
            lost_events: with(self.lost_events, other.lost_events),
            overwritten_events: with(self.overwritten_events, other.overwritten_events),
            filtered_events: with(self.filtered_events, other.filtered_events),
            uncounted_calls: with(self.uncounted_calls, other.uncounted_calls),
            skipped_triggers: with(self.skipped_triggers, other.skipped_triggers),
        }
    }
}

/// Functions were turned on or off while the program ran.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Switch {
    /// When.
    pub time: Nanos,
    /// In which process.
    pub pid: u32,
    /// Whether they were turned on.
    pub on: bool,
    /// Who did it.
    pub cause: SwitchCause,
    /// The functions.
    pub functions: Vec<FunctionIndex>,
}

/// Who turned functions on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SwitchCause {
    /// The overhead budget.
    Budget,
    /// `fdr enable` or `fdr disable`.
    Command,
    /// The program itself.
    Program,
}

impl SwitchCause {
    /// The name that views use.
    pub fn name(self) -> &'static str {
        ["budget", "command", "program"][self as usize]
    }
}

/// Why a snapshot was saved.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Trigger {
    /// When it fired.
    pub end: Nanos,
    /// When the call began.
    pub start: Nanos,
    /// In which process.
    pub pid: u32,
    /// On which thread, as in [`Thread::number`](crate::Thread::number).
    pub thread: u32,
    /// The function, unless a panic fired it.
    pub function: Option<FunctionIndex>,
    /// What fired it.
    pub cause: TriggerCause,
}

/// What fired a trigger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TriggerCause {
    /// A call took longer than its limit.
    Slow,
    /// A function was entered.
    Entry,
    /// A thread panicked.
    Panic,
}

impl TriggerCause {
    /// The name that views use.
    pub fn name(self) -> &'static str {
        ["slow", "entry", "panic"][self as usize]
    }
}

impl Recording {
    /// Reads the tables of `parts`, which is not empty. `origin` is the log's start, since 1970.
    pub(crate) fn assemble(
        files: &Files,
        parts: Vec<usize>,
        origin: u64,
        options: &Options,
        tables: &mut Tables,
    ) -> Result<Self> {
        let all: Vec<&RawLog> = parts.iter().map(|&part| &files.parts[part]).collect();
        let header = &all[0].header;
        let began = header.start_realtime.get();
        let buffers = all.iter().flat_map(|part| &part.buffers);
        let pairs = buffers.map(|buffer| Pair { ticks: buffer.ticks, monotonic: buffer.monotonic });
        let last_pairs = all.iter().map(|part| part.header.last_pair());
        let pairs =
            pairs.chain(last_pairs.map(|(ticks, at)| Pair { ticks: ticks.0, monotonic: at.0 }));
        let clock = Clock::new(header, pairs, began - origin);
        let mut recording = Recording {
            id: header.recording_id,
            paths: all.iter().map(|part| files.path(part.input).to_owned()).collect(),
            host: String::from_utf8_lossy(fdr_core::until_nul(&header.host)).into(),
            mode: header.mode().unwrap_or_default(),
            is_live: all.iter().any(|part| part.header.layout == Header::LIVE),
            start_time: SystemTime::UNIX_EPOCH + Duration::from_nanos(began),
            rate: header.rate(),
            min_duration: Nanos(clock.nominal_length(header.min_duration.get())),
            windows: Vec::new(),
            missing: Missing::default(),
            programs: BTreeMap::new(),
            objects: Vec::new(),
            switches: Vec::new(),
            triggers: Vec::new(),
            parts,
            slots: Vec::new(),
            clock,
            marks: Vec::new(),
            switch_times: Arc::default(),
            has_all_switches: all.iter().all(|part| switch_bytes(part) < SWITCH_BYTES),
            counted: true,
            has_counters: true,
            has_all_ends: all.iter().all(|part| !part.lost_buffers && !part.running),
        };
        recording.paths.dedup();
        recording.read_tables(files, &all, tables)?;
        recording.count(files, &all, tables)?;
        recording.place_marks(&all, options);
        Ok(recording)
    }

    /// Whether calls may have been taken back for being under the minimum duration.
    pub(crate) fn lacks_short_calls(&self) -> bool {
        self.missing.filtered_events > 0 || self.min_duration > Nanos(0) && !self.has_counters
    }

    fn read_tables(&mut self, files: &Files, parts: &[&RawLog], tables: &mut Tables) -> Result<()> {
        let counts = [BlockKind::COUNTERS, BlockKind::BASELINE];
        let mut blocks: Vec<_> = parts.iter().flat_map(|part| &part.tables).collect();
        blocks.sort_by_key(|(kind, _)| kind.0);
        for &(kind, place) in blocks.into_iter().filter(|(kind, _)| !counts.contains(kind)) {
            if tables.add(self, kind, &files.body(place)?).is_none() {
                let message =
                    format!("{} has a malformed table", files.path(place.input).display());
                tables.caveats.push(Caveat::new(CaveatKind::Damaged, message));
            }
        }
        // A stable sort keeps the order of switches in `count` mode, where all times are zero.
        let mut seen = std::collections::BTreeSet::new();
        self.switches.retain(|switch| seen.insert(switch.clone()));
        self.switches.sort_by_key(|switch| switch.time);
        self.switch_times = Arc::new(Switches::new(&self.switches, self.has_all_switches));
        self.triggers.sort();
        self.triggers.dedup();
        Ok(())
    }

    fn count(&mut self, files: &Files, parts: &[&RawLog], tables: &mut Tables) -> Result<()> {
        let mut rounds = Intervals::new(parts);
        for part in parts {
            let (mut counts, mut baseline) = (Counts::default(), Counts::default());
            for &(kind, place) in &part.tables {
                let sum = match kind {
                    BlockKind::COUNTERS => &mut counts,
                    BlockKind::BASELINE => &mut baseline,
                    _ => continue,
                };
                sum.combine(&Counts::parse(&files.body(place)?), u64::saturating_add);
            }
            let cleared_at = part.header.cleared_at.get();
            if part.lost_tables && cleared_at != 0 {
                // Without all of its baselines a count could be too high.
                counts = Counts::default();
            }
            self.has_counters &= !part.lost_tables && !counts.0.is_empty();
            counts.combine(&baseline, u64::saturating_sub);
            let totals = part.header.totals;
            let missing = Missing {
                lost_events: totals.lost_events.get(),
                overwritten_events: totals.overwritten_events.get(),
                filtered_events: counts.0.first().copied().unwrap_or(0),
                uncounted_calls: totals.uncounted_calls.get(),
                skipped_triggers: totals.skipped_triggers.get(),
            };
            rounds.add(part, counts, missing);
        }
        let (total, is_whole) = rounds.total();
        self.missing = total.missing;
        let functions = &mut tables.catalog.functions;
        for (slot, count) in self.slots.iter().zip(&total.counts.0).skip(1) {
            if slot.has(IdInfo::SHOWN) {
                let calls = &mut functions[slot.function().get()].calls;
                *calls = calls.saturating_add(*count);
            }
        }
        if !is_whole {
            let message = "the counters of these dumps or snapshots may overlap, so counts are \
                           lower bounds; the recording's whole log, read alone, has exact ones";
            tables.caveats.push(Caveat::new(CaveatKind::Window, message));
        }
        self.counted = is_whole && self.has_counters && self.missing.uncounted_calls == 0;
        self.has_all_ends &= self.missing.lost_events == 0;
        for slot in self.slots.iter().filter(|slot| slot.has(IdInfo::SHOWN)) {
            functions[slot.function().get()].exact &= self.counted && !slot.has(IdInfo::INEXACT);
        }
        Ok(())
    }

    fn place_marks(&mut self, parts: &[&RawLog], options: &Options) {
        let window = |part: &&RawLog| match (part.header.window_start, part.header.window_end.get())
        {
            (start, u64::MAX) => (self.clock.at(start.get()), NEVER),
            (start, end) => (self.clock.at(start.get()), self.clock.at(end)),
        };
        let mut windows: Vec<_> = parts.iter().map(window).collect();
        windows.sort_unstable();
        windows.dedup_by(|later, earlier| {
            let touch = later.0 <= earlier.1 + 1;
            earlier.1 = earlier.1.max(if touch { later.1 } else { 0 });
            touch
        });
        if windows != [(self.clock.at(0), NEVER)] && self.mode != Mode::Count {
            let open_ended = |end| Nanos(if end == NEVER { u64::MAX } else { end });
            self.windows = windows.iter().map(|&(at, end)| Nanos(at)..=open_ended(end)).collect();
        }
        let (from, until) =
            (options.from.unwrap_or_default().0, options.until.map_or(NEVER, |t| t.0));
        let mut marks = Vec::new();
        for (start, end) in windows.into_iter().map(|at| (at.0.max(from), at.1.min(until))) {
            if start <= end {
                marks.extend([(start, BoundaryKind::Open), (end + 1, BoundaryKind::Close)]);
            }
        }
        for Switch { time, pid, on, functions, .. } in self.switches.iter().cloned() {
            marks.push((time.0, BoundaryKind::Switch { pid, on, functions }));
        }
        marks.sort_by_key(|(time, _)| *time);
        let mut inside = false;
        for (time, kind) in marks {
            inside = matches!(
                (&kind, inside),
                (BoundaryKind::Open, _) | (BoundaryKind::Switch { .. }, true)
            );
            self.marks.push(Boundary { time, kind, inside });
        }
    }
}

fn switch_bytes(part: &RawLog) -> u64 {
    let switches = part.tables.iter().filter(|(kind, _)| *kind == BlockKind::SWITCH);
    switches.map(|(_, place)| u64::from(place.len)).sum()
}
