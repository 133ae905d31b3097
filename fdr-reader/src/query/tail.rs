//! The end of a thread: its open stack and its last calls.

use std::collections::VecDeque;

use fdr_core::Nanos;

use crate::format::native::Scratch;
use crate::index::replay::FunctionFilter;
use crate::model::call::{Slice, Visitor};
use crate::query::outline::Outliner;
use crate::{Call, Ending, Event, Frame, Item, Line, Log, Result, Thread};

/// The end of one thread.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tail {
    /// The open calls, and among them the last that ended.
    pub lines: Vec<Line>,
    /// Whether the limit of calls left out some that were asked for.
    pub is_cut: bool,
    /// Whether earlier records are missing. A call that began in them and never ended is not known.
    pub may_lack_callers: bool,
}

struct Recent {
    outliner: Outliner,
    limit: usize,
    /// In order of ending, so that each line's callers are still here when it is.
    ended: VecDeque<(u64, Line)>,
    open: Vec<(u64, Line)>,
    /// When the latest line that was dropped had ended.
    dropped: Option<u64>,
}

fn end_of(line: &Line) -> u64 {
    line.start.unwrap_or_default().0 + line.duration.0
}

impl Recent {
    fn keep(&mut self, line: (u64, Line)) {
        self.ended.push_back(line);
        if self.ended.len() > self.limit {
            self.dropped = self.ended.pop_front().map(|(_, line)| end_of(&line));
        }
    }

    /// What was open at the end of an earlier window is not the thread's open stack.
    fn go_on(&mut self) {
        if !self.open.is_empty() {
            self.dropped = self.open.last().map(|(_, line)| end_of(line));
            self.open.clear();
            self.ended.clear();
        }
    }
}

impl Visitor for Recent {
    fn restore(&mut self, stack: &[Frame]) {
        stack.iter().for_each(|_| self.outliner.push());
    }

    fn push(&mut self, _: &[Frame]) {
        self.go_on();
        self.outliner.push();
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        let Some(frame) = stack.last() else { return };
        let line = self.outliner.pop(frame, slice);
        match line.1.item {
            Item::Call { ending: Some(Ending::Open), .. } => self.open.push(line),
            _ => self.keep(line),
        }
    }

    fn call(&mut self, call: &Call<'_>) {
        self.outliner.note(call);
    }

    fn event(&mut self, event: &Event<'_>) {
        self.go_on();
        let line = self.outliner.event(event);
        self.keep(line);
    }
}

impl Log {
    /// A thread's open stack, and at most `calls` of its last calls and events. With `last`, only
    /// those that ended within that time of the thread's last event.
    pub fn tail(&self, thread: &Thread, last: Option<Nanos>, calls: usize) -> Result<Tail> {
        self.need_times()?;
        let of_sequence = |sequence: usize| {
            let first = self.runs.partition_point(|run| run.sequence < sequence);
            &self.runs[first..self.runs.partition_point(|run| run.sequence <= sequence)]
        };
        let mut sequences = thread.sequences.clone().rev().map(of_sequence);
        let busy = sequences.clone().find(|runs| runs.iter().any(|run| run.events > 0));
        let Some(runs) = busy.or(sequences.next()).filter(|runs| !runs.is_empty()) else {
            return Ok(Tail::default());
        };
        // Two events make a call, but for the entries of the calls that stay open.
        let (mut first, mut events) = (runs.len() - 1, 0);
        while first > 0 && (events / 2 <= calls as u64 || !self.options.functions.is_empty()) {
            first -= 1;
            events += runs[first].events;
        }
        let mut outliner = Outliner::default();
        outliner.thread = thread.index;
        let (ended, open) = Default::default();
        let mut focus = FunctionFilter::new(
            self,
            Recent { outliner, limit: calls, ended, open, dropped: None },
        );
        self.replay(&runs[first..], &mut Scratch::default(), &mut focus)?;

        let Recent { ended, mut open, dropped, .. } = focus.visitor;
        let starts = open.iter().filter_map(|(_, line)| Some(line.start?.0));
        let latest = ended.iter().map(|(_, line)| end_of(line)).chain(starts).max().unwrap_or(0);
        let since = last.map_or(0, |last| latest.saturating_sub(last.0));
        open.extend(ended.into_iter().filter(|(_, line)| end_of(line) >= since));
        open.sort_by_key(|(number, _)| *number);
        Ok(Tail {
            lines: open.into_iter().map(|(_, line)| line).collect(),
            is_cut: dropped.is_some_and(|end| end >= since),
            may_lack_callers: self.threads.buffers[runs[0].buffers.start].sequence != 0,
        })
    }
}
