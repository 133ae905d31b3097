//! What happens to a stack between events: a window opens or closes, or functions are switched.

use super::switches::note_exitless;
use super::{Context, Frame, Machine};
use crate::FunctionIndex;
use crate::clock::NEVER;
use crate::model::call::{Call, Ending, Sink, Slice};

/// A moment in a recording. Marks are sorted by time, and apply before the events of that time.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    pub time: u64,
    pub kind: MarkKind,
    /// Whether a window is open after it.
    pub inside: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum MarkKind {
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

impl Mark {
    /// Whether any mark applies between events at these two times.
    pub fn any_between(marks: &[Mark], first: u64, last: u64) -> bool {
        let next = marks.partition_point(|mark| mark.time <= first);
        marks.get(next).is_some_and(|mark| mark.time <= last)
    }

    /// Whether `time` lies in a window.
    pub fn covers(marks: &[Mark], time: u64) -> bool {
        marks[..marks.partition_point(|mark| mark.time <= time)].last().is_some_and(|at| at.inside)
    }
}

impl Machine {
    /// Skips the marks before a new machine's start.
    pub(super) fn seek_marks(&mut self, context: Context<'_>, sink: &mut impl Sink) {
        self.aim(context, context.marks.partition_point(|mark| mark.time <= self.now));
        if Mark::covers(context.marks, self.now) {
            self.open_window(sink);
        }
    }

    fn aim(&mut self, context: Context<'_>, next: usize) {
        self.next_mark = next;
        self.next_mark_time = context.marks.get(next).map_or(NEVER, |mark| mark.time);
    }

    #[cold]
    pub fn pass_marks(&mut self, context: Context<'_>, time: u64, sink: &mut impl Sink) {
        while let Some(mark) = context.marks.get(self.next_mark).filter(|mark| mark.time <= time) {
            self.aim(context, self.next_mark + 1);
            match &mark.kind {
                MarkKind::Open => {
                    self.now = self.now.max(mark.time);
                    self.open_window(sink);
                }
                MarkKind::Close => {
                    self.close_window(self.now.max(mark.time - 1), Ending::Open, sink);
                }
                MarkKind::Switch { pid, on, functions } if *pid == context.pid => {
                    let is_switched =
                        |frame: &Frame| functions.binary_search(&frame.function).is_ok();
                    if *on {
                        self.note_late_entries(is_switched, sink);
                    }
                    self.switch_off(is_switched, sink);
                }
                MarkKind::Switch { .. } => {}
            }
        }
    }

    /// Forgets the times of all that is open, and shows it to the sink as inferred.
    fn open_window(&mut self, sink: &mut impl Sink) {
        (self.live, self.origin) = (true, self.now);
        self.parked.values_mut().for_each(|parked| parked.unseen = true);
        let parked = self.parked.values_mut().flat_map(|parked| &mut parked.frames);
        for frame in self.frames.iter_mut().chain(parked) {
            frame.restart(self.now);
        }
        (2..=self.frames.len()).for_each(|len| sink.push(&self.frames[1..len]));
    }

    /// Ends every call for the sink, but keeps the frames for a later window.
    fn close_window(&mut self, end: u64, ending: Ending, sink: &mut impl Sink) {
        if !std::mem::take(&mut self.live) {
            return;
        }
        let (mut stack, mut inner) = (&self.frames[1..], 0);
        while let Some((frame, callers)) = stack.split_last() {
            let slice = Slice::of(frame, end, frame.children.saturating_add(inner));
            sink.call(&Call::of(frame, callers, slice, ending));
            sink.pop(stack, slice);
            (stack, inner) = (callers, slice.total.0);
        }
        self.parked.values().for_each(|parked| parked.report(parked.ending(ending), sink));
    }

    /// Ends what is still open after the last record, at `end` or when the window closes.
    pub fn finish(&mut self, context: Context<'_>, end: u64, ending: Ending, sink: &mut impl Sink) {
        let end = self.advance(context, end, sink);
        self.close_window(end, ending, sink);
    }

    /// A frame that is open when its function is turned on was entered after that was turned off. The
    /// next exit at its place may be of a later call, whose entry is not recorded.
    fn note_late_entries(&self, is_turned_on: impl Fn(&Frame) -> bool, sink: &mut impl Sink) {
        let parked = self.parked.values().flat_map(|parked| &parked.frames);
        for frame in self.frames[self.floor..].iter().chain(parked) {
            if is_turned_on(frame) {
                note_exitless(frame, self.now, sink);
            }
        }
    }

    /// Takes out the frames whose exits may never be recorded, and keeps those above them.
    fn switch_off(&mut self, is_off: impl Fn(&Frame) -> bool, sink: &mut impl Sink) {
        for parked in self.parked.values_mut() {
            let frames = parked.frames.extract_if(.., |frame| is_off(frame)).collect();
            if self.live {
                super::stacks::Parked { frames, ..*parked }.report(Ending::SwitchedOff, sink);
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
                self.end_frame(self.now, Ending::SwitchedOff, sink);
            } else {
                kept.extend(self.suspend_top(sink));
            }
        }
        kept.into_iter().rev().for_each(|frame| self.resume_frame(frame, self.now, sink));
    }
}
