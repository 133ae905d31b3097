//! What happens to a stack between events: a window opens or closes, or functions are switched.

use super::switches::note_exitless;
use super::{Context, Frame, Tracker};
use crate::FunctionIndex;
use crate::clock::NEVER;
use crate::model::call::{Call, Ending, Slice, Visitor};

/// A moment in a recording. Marks are sorted by time, and apply before the events of that time.
#[derive(Clone, Debug)]
pub(crate) struct Boundary {
    pub time: u64,
    pub kind: BoundaryKind,
    /// Whether a window is open after it.
    pub inside: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum BoundaryKind {
    Open,
    /// The window ended one nanosecond earlier.
    Close,
    /// One process turned these functions, which are sorted, on or off.
    Switch {
        pid: u32,
        on: bool,
        functions: Vec<FunctionIndex>,
    },
}

impl Boundary {
    /// Whether any mark applies between events at these two times.
    pub fn any_between(marks: &[Boundary], first: u64, last: u64) -> bool {
        let next = marks.partition_point(|mark| mark.time <= first);
        marks.get(next).is_some_and(|mark| mark.time <= last)
    }

    /// Whether `time` lies in a window.
    pub fn covers(marks: &[Boundary], time: u64) -> bool {
        marks[..marks.partition_point(|mark| mark.time <= time)].last().is_some_and(|at| at.inside)
    }
}

impl Tracker {
    /// Skips the marks before a new tracker's start.
    pub(super) fn seek_marks(&mut self, context: Context<'_>, visitor: &mut impl Visitor) {
        self.aim(context, context.marks.partition_point(|mark| mark.time <= self.now));
        if Boundary::covers(context.marks, self.now) {
            self.open_window(visitor);
        }
    }

    fn aim(&mut self, context: Context<'_>, next: usize) {
        self.next_mark = next;
        self.next_mark_time = context.marks.get(next).map_or(NEVER, |mark| mark.time);
    }

    #[cold]
    pub fn pass_marks(&mut self, context: Context<'_>, time: u64, visitor: &mut impl Visitor) {
        while let Some(mark) = context.marks.get(self.next_mark).filter(|mark| mark.time <= time) {
            self.aim(context, self.next_mark + 1);
            match &mark.kind {
                BoundaryKind::Open => {
                    self.now = self.now.max(mark.time);
                    self.open_window(visitor);
                }
                BoundaryKind::Close => {
                    self.close_window(self.now.max(mark.time - 1), Ending::Open, visitor);
                }
                BoundaryKind::Switch { pid, on, functions } if *pid == context.pid => {
                    let is_switched =
                        |frame: &Frame| functions.binary_search(&frame.function).is_ok();
                    if *on {
                        self.note_late_entries(is_switched, visitor);
                    }
                    self.switch_off(is_switched, visitor);
                }
                BoundaryKind::Switch { .. } => {}
            }
        }
    }

    /// Forgets the times of all that is open, and shows it to the visitor as inferred.
    fn open_window(&mut self, visitor: &mut impl Visitor) {
        (self.live, self.origin) = (true, self.now);
        self.parked.values_mut().for_each(|parked| parked.unseen = true);
        let parked = self.parked.values_mut().flat_map(|parked| &mut parked.frames);
        for frame in self.frames.iter_mut().chain(parked) {
            frame.restart(self.now);
        }
        (2..=self.frames.len()).for_each(|len| visitor.push(&self.frames[1..len]));
    }

    /// Ends every call for the visitor, but keeps the frames for a later window.
    fn close_window(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        if !std::mem::take(&mut self.live) {
            return;
        }
        let (mut stack, mut inner) = (&self.frames[1..], 0);
        while let Some((frame, callers)) = stack.split_last() {
            let slice = Slice::of(frame, end, frame.children.saturating_add(inner));
            visitor.call(&Call::of(frame, callers, slice, ending));
            visitor.pop(stack, slice);
            (stack, inner) = (callers, slice.total.0);
        }
        self.parked.values().for_each(|parked| parked.report(parked.ending(ending), visitor));
    }

    /// Ends what is still open after the last record, at `end` or when the window closes.
    pub fn finish(
        &mut self,
        context: Context<'_>,
        end: u64,
        ending: Ending,
        visitor: &mut impl Visitor,
    ) {
        let end = self.advance(context, end, visitor);
        self.close_window(end, ending, visitor);
    }

    /// A frame that is open when its function is turned on was entered after that was turned off. The
    /// next exit at its place may be of a later call, whose entry is not recorded.
    fn note_late_entries(&self, is_turned_on: impl Fn(&Frame) -> bool, visitor: &mut impl Visitor) {
        let parked = self.parked.values().flat_map(|parked| &parked.frames);
        for frame in self.frames[self.floor..].iter().chain(parked) {
            if is_turned_on(frame) {
                note_exitless(frame, self.now, visitor);
            }
        }
    }

    /// Takes out the frames whose exits may never be recorded, and keeps those above them.
    fn switch_off(&mut self, is_off: impl Fn(&Frame) -> bool, visitor: &mut impl Visitor) {
        for parked in self.parked.values_mut() {
            let frames = parked.frames.extract_if(.., |frame| is_off(frame)).collect();
            if self.live {
                super::stacks::Suspended { frames, ..*parked }.report(Ending::SwitchedOff, visitor);
            }
        }
        self.parked.retain(|_, parked| !parked.frames.is_empty());
        let Some(lowest) = self.frames[self.floor..].iter().position(&is_off) else { return };
        let mut kept: Vec<Frame> = Vec::new();
        while self.frames.len() > self.floor + lowest {
            let top = &self.frames[self.frames.len() - 1];
            if is_off(top) {
                let inherited = top.flags & (Frame::ROOT | Frame::COROUTINE);
                kept.last_mut().into_iter().for_each(|callee| callee.flags |= inherited);
                self.end_frame(self.now, Ending::SwitchedOff, visitor);
            } else {
                kept.extend(self.suspend_top(visitor));
            }
        }
        kept.into_iter().rev().for_each(|frame| self.resume_frame(frame, self.now, visitor));
    }
}
