//! A recording, and what happened to it: loss, switches and triggers.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use fdr_core::header::Mode;
use fdr_core::{Nanos, TickRate};

use super::coarse::CoarseClock;
use super::function::{FunctionIndex, Object};
use super::pending::Listed;
use super::thread::Thread;
use super::unwound::UnwoundStack;
use super::watched::{ProcessEnd, Watched};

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
    /// Its coarse clock, if records took their times from one.
    pub coarse_clock: Option<CoarseClock>,
    /// Calls shorter than this may have been taken back.
    pub min_duration: Nanos,
    /// The times that its snapshots or dumps stand for. Empty if it stands for the whole run.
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
    /// What became of its processes, as far as a supervisor has seen.
    pub process_ends: Vec<ProcessEnd>,
    pub(crate) watched: Watched,
    /// Callers, each with a callee that the budget has turned off at some time. Sorted.
    pub(crate) shed_calls: Vec<(FunctionIndex, FunctionIndex)>,
    /// The functions that were off when one of its logs was written. Sorted.
    pub(crate) marked_off: Vec<FunctionIndex>,
    /// As the log has them: a frame's name is its symbol, or empty.
    pub(crate) stacks: Vec<UnwoundStack>,
    /// From all of its logs, with no time at which they were seen.
    pub(crate) pending: Vec<Listed>,
    /// When the latest Pending block was copied, unless one is as the processes have left it.
    pub(crate) pending_at: Option<Nanos>,
    /// The writer had room for every Switch block.
    pub(crate) has_all_switches: bool,
    /// Every call reached a counter that is in the log.
    pub(crate) has_all_counts: bool,
    /// The counters are there, though perhaps not all calls are in them.
    pub(crate) has_counters: bool,
    /// No thread's last buffer can be missing.
    pub(crate) has_all_ends: bool,
    /// If it was running, a time before its records were read, and until which none of them is missing.
    pub(crate) whole_until: Option<Nanos>,
}

impl Recording {
    /// What became of the process of one of its threads.
    pub fn end_of(&self, thread: &Thread) -> Option<ProcessEnd> {
        self.end_after((thread.pid, thread.program_number), thread.start)
    }

    /// The same, given its id, its program's number and a time at which it ran.
    pub(crate) fn end_after(&self, key: (u32, u32), time: Nanos) -> Option<ProcessEnd> {
        // An id may be used again, and the list is in order of ids and then of time.
        let first = self
            .process_ends
            .partition_point(|end| (end.pid, end.program, end.time) < (key.0, key.1, time));
        self.process_ends.get(first).filter(|end| (end.pid, end.program) == key).copied()
    }

    /// Makes the end of a thread's process no earlier than its last event. The supervisor may know only when it
    /// last saw the process.
    pub(crate) fn outlast(&mut self, thread: &Thread) {
        let key = (thread.pid, thread.program_number);
        let first = self.process_ends.partition_point(|end| (end.pid, end.program) < key);
        let beyond = self.process_ends.partition_point(|end| (end.pid, end.program) <= key);
        let own = &mut self.process_ends[first..beyond];
        let index =
            own.partition_point(|end| end.time < thread.start).min(own.len().saturating_sub(1));
        if let Some(end) = own.get_mut(index) {
            end.time = end.time.max(thread.end);
        }
    }

    /// Until when the kernel's events show a thread alive.
    pub(crate) fn last_seen(&self, thread: &Thread) -> Option<Nanos> {
        self.watched.lives.get(&thread.number)?.known.iter().map(|times| Nanos(times.end)).max()
    }

    /// Whether it says when its threads were blocked and preempted.
    pub fn has_waits(&self) -> bool {
        self.watched.has_waits
    }

    /// Whether calls may have been taken back for being under the minimum duration.
    pub(crate) fn lacks_short_calls(&self) -> bool {
        self.missing.filtered_events > 0 || self.min_duration > Nanos(0) && !self.has_counters
    }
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
    /// The functions, sorted.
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
    /// The name that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Budget => "budget",
            Self::Command => "command",
            Self::Program => "program",
        }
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
    /// A call was still open well past its limit.
    Hang,
}

impl TriggerCause {
    /// The name that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Slow => "slow",
            Self::Entry => "entry",
            Self::Panic => "panic",
            Self::Hang => "hang",
        }
    }
}
