//! Whether a frame without an exit may have returned unrecorded, because its function was off.
//!
//! A Switch block has the time from before the code changed. So an entry can be recorded after its
//! function was turned off, and one can be recorded before the exits are on again. Such a frame looks
//! open, and would take the time and the calls that follow it. Only later records show that it has no
//! exit: the survey lists these entries, and every later pass ends their calls at once.

use rustc_hash::FxHashMap;

use super::{CallEvent, Frame, Tracker};
use crate::clock::NEVER;
use crate::model::call::{Ending, Visitor};
use crate::{FunctionIndex, Switch};

/// For this many nanoseconds after a switch, a function's entry may be on and its exits not yet.
const PATCHING: u64 = 100_000_000;

/// An entry record of one thread. Entries sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub time: u64,
    pub sp: u64,
    pub function: FunctionIndex,
}

/// When the functions of one recording were on, as far as its Switch blocks tell.
#[derive(Debug, Default)]
pub(crate) struct Switches {
    /// By function, process and time: whether it was turned on.
    changes: Vec<(FunctionIndex, u32, u64, bool)>,
    /// For each function that a block names, when any process first turned it off.
    first_off: FxHashMap<FunctionIndex, u64>,
    /// After this time, the writer may have left blocks out.
    untold_after: Option<u64>,
}

impl Switches {
    /// From `switches` in order of time. Unless they are `complete`, later ones may be missing.
    pub fn new(switches: &[Switch], complete: bool) -> Self {
        let (mut changes, mut first_off) = (Vec::new(), FxHashMap::default());
        for switch in switches {
            for &function in &switch.functions {
                changes.push((function, switch.pid, switch.time.0, switch.on));
                let first = first_off.entry(function).or_insert(NEVER);
                if !switch.on {
                    *first = switch.time.0.min(*first);
                }
            }
        }
        changes.sort_unstable();
        let last = switches.last().map_or(0, |switch| switch.time.0);
        Switches { changes, first_off, untold_after: (!complete).then_some(last) }
    }

    /// The process's last switch of the function before `entry`: when, and whether to on.
    fn before(&self, pid: u32, entry: Entry) -> Option<(u64, bool)> {
        let key = (entry.function, pid, entry.time, true);
        let earlier = &self.changes[..self.changes.partition_point(|change| *change <= key)];
        let &(function, process, time, on) = earlier.last()?;
        ((function, process) == (entry.function, pid)).then_some((time, on))
    }

    /// Whether the blocks show that an exit for `entry` would have been recorded until `end`.
    fn shows_on(&self, pid: u32, entry: Entry, end: u64) -> bool {
        if self.untold_after.is_some_and(|last| end > last) {
            return false;
        }
        match self.before(pid, entry) {
            Some((time, on)) => on && entry.time - time >= PATCHING,
            // The process may have inherited another's switch, and the log does not name parents.
            None => self.first_off.get(&entry.function).is_some_and(|&off| off > end),
        }
    }

    /// Whether the blocks give a reason to think that the function was off at `entry` or later.
    fn suggests_off(&self, pid: u32, entry: Entry) -> bool {
        self.untold_after.is_some() || self.before(pid, entry).is_some_and(|(_, on)| !on)
    }
}

impl Tracker {
    /// Ends the call that `hit` has just begun, if it is one of `exitless`.
    #[inline(never)]
    pub(super) fn end_if_exitless(
        &mut self,
        exitless: &[Entry],
        hit: CallEvent,
        visitor: &mut impl Visitor,
    ) {
        let entry = Entry { time: hit.time, sp: hit.sp, function: hit.slot.function() };
        if exitless.binary_search(&entry).is_ok() {
            self.end_frame(hit.time, Ending::SwitchedOff, visitor);
        }
    }

    /// How a frame ended that was last seen at `end`, and is now gone without an exit.
    pub(super) fn lose(&self, frame: &Frame, end: u64, visitor: &mut impl Visitor) -> Ending {
        if !frame.has(Frame::INEXACT) || self.switches.shows_on(self.pid, frame.entry(), end) {
            return Ending::Unwound;
        }
        note_exitless(frame, end, visitor);
        Ending::SwitchedOff
    }

    /// After a sequence's last record, tells `visitor` of the open frames that may have returned.
    ///
    /// While the thread lives they get the benefit of the doubt, since they are the stack of a crash.
    pub fn doubt_open_frames(&self, thread_ended: bool, visitor: &mut impl Visitor) {
        let parked = self.parked.values().flat_map(|parked| &parked.frames);
        for frame in self.frames.iter().chain(parked).filter(|frame| frame.has(Frame::INEXACT)) {
            if thread_ended {
                self.lose(frame, self.now, visitor);
            } else if self.switches.suggests_off(self.pid, frame.entry()) {
                visitor.exitless(frame.entry());
            }
        }
    }
}

/// Tells `visitor` of a frame that may have returned, unless it has taken no time by `end` anyway.
pub(super) fn note_exitless(frame: &Frame, end: u64, visitor: &mut impl Visitor) {
    let entry = frame.entry();
    if end > entry.time {
        visitor.exitless(entry);
    }
}
