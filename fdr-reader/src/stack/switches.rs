//! Whether a frame without an exit may have returned unrecorded, because its function was off.
//!
//! A Switch block has the time from before the code changed. So an entry can be recorded after its
//! function was turned off, and one can be recorded before the exits are on again. Such a frame looks
//! open, and would take the time and the calls that follow it. Only later records show that it is
//! *exitless*: the first pass lists these entries, and every later pass ends their calls at once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::visitor::Visitor;
use crate::clock::NEVER;
use crate::model::{Ending, Entry, Frame, FunctionIndex, Switch};

/// For this many nanoseconds after a switch, a function's entry may be on and its exits not yet.
pub(crate) const PATCHING: u64 = 100_000_000;

/// One function's part in a switch. These sort by function, process and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    function: FunctionIndex,
    pid: u32,
    time: u64,
    on: bool,
}

/// When the functions of one recording were on, as far as its Switch blocks tell.
#[derive(Debug, Default)]
pub(crate) struct Switches {
    /// Sorted.
    changes: Vec<Change>,
    /// For each function that a block names, when any process first turned it off.
    first_off: FxHashMap<FunctionIndex, u64>,
    /// After this time, the writer may have left blocks out.
    incomplete_after: Option<u64>,
    /// Until this time, blocks may have been used again.
    forgotten_until: Option<u64>,
}

impl Switches {
    /// From `switches` in order of time. Unless they are `complete`, later ones may be missing.
    pub fn new(switches: &[Switch], complete: bool, forgotten_until: Option<u64>) -> Self {
        let mut changes = Vec::new();
        let mut first_off = FxHashMap::default();
        for &Switch { time, pid, on, ref functions, .. } in switches {
            for &function in functions {
                changes.push(Change { function, pid, time: time.0, on });
                let first = first_off.entry(function).or_insert(NEVER);
                if !on {
                    *first = time.0.min(*first);
                }
            }
        }
        changes.sort_unstable();
        let last = switches.last().map_or(0, |switch| switch.time.0);
        Switches {
            changes,
            first_off,
            incomplete_after: (!complete).then_some(last),
            forgotten_until,
        }
    }

    fn has_forgotten(&self, time: u64) -> bool {
        self.forgotten_until.is_some_and(|until| time <= until)
    }

    /// Whether some process may have had a function off between two times. Nothing if no block names it.
    pub fn was_off(&self, function: FunctionIndex, start: u64, end: u64) -> Option<bool> {
        let first = self.changes.partition_point(|change| change.function < function);
        let own = &self.changes
            [first..self.changes.partition_point(|change| change.function <= function)];
        let was_off = |changes: &[Change]| {
            let (before, after) =
                changes.split_at(changes.partition_point(|change| change.time <= start));
            let at_start = before
                .last()
                .map_or_else(|| after.first().is_some_and(|next| next.on), |last| !last.on);
            at_start || after.first().is_some_and(|next| next.time <= end)
        };
        let is_unknown =
            self.has_forgotten(start) || self.incomplete_after.is_some_and(|last| end > last);
        (!own.is_empty()).then(|| is_unknown || own.chunk_by(|a, b| a.pid == b.pid).any(was_off))
    }
}

/// [`Switches`] as they bear on one process.
#[derive(Clone, Debug)]
pub(super) struct ProcessSwitches {
    all: Arc<Switches>,
    pid: u32,
}

impl ProcessSwitches {
    pub fn new(all: &Arc<Switches>, pid: u32) -> Self {
        ProcessSwitches { all: Arc::clone(all), pid }
    }

    /// The process's last switch of the function before `entry`.
    fn last_before(&self, entry: Entry) -> Option<Change> {
        let latest = Change { function: entry.function, pid: self.pid, time: entry.time, on: true };
        let passed = self.all.changes.partition_point(|change| *change <= latest);
        let last = *self.all.changes[..passed].last()?;
        (last.function == entry.function && last.pid == self.pid).then_some(last)
    }

    /// Whether the blocks show that an exit for `entry` would have been recorded until `end`.
    fn show_on(&self, entry: Entry, end: u64) -> bool {
        if self.all.incomplete_after.is_some_and(|last| end > last)
            || self.all.has_forgotten(entry.time)
        {
            return false;
        }
        match self.last_before(entry) {
            Some(change) => change.on && entry.time - change.time >= PATCHING,
            // The process may have inherited another's switch, and the log does not name parents.
            None => self.all.first_off.get(&entry.function).is_some_and(|&off| off > end),
        }
    }

    /// Whether the blocks give a reason to think that a frame's function was off at its entry or later.
    pub fn suggest_off(&self, frame: &Frame) -> bool {
        if !frame.has(Frame::INEXACT) {
            return false;
        }
        self.all.incomplete_after.is_some()
            || self.all.has_forgotten(frame.entry().time)
                && self.all.first_off.contains_key(&frame.function)
            || self.last_before(frame.entry()).is_some_and(|change| !change.on)
    }

    /// How a frame ended that was last seen at `end`, and is now gone without an exit. If it may
    /// have returned, the visitor is told.
    pub fn end_without_exit(&self, frame: &Frame, end: u64, visitor: &mut impl Visitor) -> Ending {
        if !frame.has(Frame::INEXACT) || self.show_on(frame.entry(), end) {
            return Ending::Unwound;
        }
        report_exitless(frame, end, visitor);
        Ending::SwitchedOff
    }
}

/// Tells the visitor of a frame that may have returned, unless it has taken no time by `end` anyway.
pub(super) fn report_exitless(frame: &Frame, end: u64, visitor: &mut impl Visitor) {
    let entry = frame.entry();
    if end > entry.time {
        visitor.exitless(entry);
    }
}
