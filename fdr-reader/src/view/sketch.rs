//! The visitor that turns one chunk into bars.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::bars::{Bar, Rows};
use crate::export::timeline::result;
use crate::export::timeline::{event_name, event_text};
use crate::log::Log;
use crate::model::{Call, Ending, Event, Frame, FunctionIndex, Slice};
use crate::stack::Visitor;

/// The characters of an event that are kept.
const LONGEST_NOTE: usize = 200;

/// The calls that end in one chunk.
#[derive(Default)]
pub(super) struct Sketch {
    /// Those that began in an earlier one, with their depths. They are never merged.
    pub crossing: Vec<(usize, Bar)>,
    pub rows: Rows,
}

pub(super) struct Sketcher<'a> {
    pub sketch: Sketch,
    /// It has the names of arguments, if they are to be kept.
    log: Option<&'a Log>,
    times: RangeInclusive<u64>,
    depth: usize,
    /// How many frames on the stack are from an earlier chunk.
    restored: usize,
    now: u64,
    /// That of the call whose pop comes next.
    ending: Option<Ending>,
}

impl<'a> Sketcher<'a> {
    pub fn new(times: RangeInclusive<u64>, resolution: u64, log: Option<&'a Log>) -> Self {
        let sketch = Sketch { crossing: Vec::new(), rows: Rows::new(resolution) };
        Sketcher { sketch, log, times, depth: 0, restored: 0, now: 0, ending: None }
    }
}

/// The marks of a frame that is popped. It has no ending if it is only suspended.
pub(super) fn marks(frame: &Frame, ending: Option<Ending>) -> u8 {
    let ended = match ending {
        Some(Ending::Open) => Bar::OPEN,
        Some(Ending::Unwound | Ending::Panicked) => Bar::UNWOUND,
        Some(Ending::SwitchedOff) => Bar::SWITCHED_OFF,
        _ => 0,
    };
    let mark = |has: bool, mark| if has { mark } else { 0 };
    ended
        | mark(frame.is_inferred(), Bar::INFERRED)
        | mark(frame.includes_tail_call(), Bar::TAIL)
        | mark(frame.poll().is_some(), Bar::POLL)
}

/// As in `id=7, return=0`.
pub(super) fn values_text(log: &Log, frame: &Frame) -> Option<String> {
    // Those without a name count from 1, as in the reports.
    let mut names = log.function(frame.function()).arguments();
    let named = |(number, value)| {
        (names.next().map_or_else(|| format!("arg{number}").into(), Cow::from), value)
    };
    let values = (1..).zip(frame.values()).map(named).chain(result(frame));
    let values = Vec::from_iter(values.map(|(name, value)| format!("{name}={value}")));
    (!values.is_empty()).then(|| values.join(", "))
}

impl Visitor for Sketcher<'_> {
    const TAKES_FAST_PATH: bool = true;

    #[inline(always)]
    fn fast_entry(&mut self, _: FunctionIndex) {
        self.depth += 1;
    }

    #[inline(always)]
    fn fast_time(&mut self, now: u64) {
        self.now = now;
    }

    #[inline(always)]
    fn fast_exit(&mut self, function: FunctionIndex, total: u64, _: u64) {
        self.depth -= 1;
        let bar =
            Bar { start: self.now - total, end: self.now, function, calls: 1, task: 0, marks: 0 };
        if bar.reaches(&self.times) {
            self.sketch.rows.add(self.depth, bar);
        }
    }

    fn restore(&mut self, stack: &[Frame]) {
        (self.depth, self.restored) = (stack.len(), stack.len());
    }

    #[inline]
    fn push(&mut self, stack: &[Frame]) {
        self.depth = stack.len();
    }

    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        if !call.is_suspended {
            self.ending = Some(call.ending);
        }
    }

    #[inline]
    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        let [callers @ .., frame] = stack else { return };
        let depth = callers.len();
        let bar = Bar {
            start: slice.start.0.min(slice.end.0),
            end: slice.end.0,
            function: frame.function(),
            calls: 1,
            task: frame.poll().map_or(0, |poll| poll.root as u32),
            marks: marks(frame, self.ending.take()),
        };
        if depth < self.restored && depth < Rows::MAX_DEPTH {
            self.sketch.crossing.push((depth, bar));
        } else if bar.reaches(&self.times) {
            self.sketch.rows.add(depth, bar);
        }
        (self.depth, self.restored) = (depth, self.restored.min(depth));
        if let Some(log) = self.log
            && slice.total.0 >= self.sketch.rows.resolution
            && let Some(text) = values_text(log, frame)
        {
            self.sketch.rows.values.push((depth, bar.start, text));
        }
    }

    fn event(&mut self, event: &Event<'_>) {
        let text = || {
            let text = event_text(event);
            let start = String::from_iter(text.chars().take(LONGEST_NOTE));
            let rest = if start.len() < text.len() { "..." } else { "" };
            format!("{}: {start}{rest}", event_name(event))
        };
        if self.times.contains(&event.time.0) {
            self.sketch.rows.add_note(event.time.0, 1, text);
        }
    }
}
