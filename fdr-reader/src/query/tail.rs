//! The end of a thread: its open stack and its last calls.

use std::collections::VecDeque;

use fdr_core::Nanos;

use super::filter::FunctionFilter;
use super::outline::{Item, Line, Outliner, complete};
use crate::error::Result;
use crate::format::Scratch;
use crate::index::Chunk;
use crate::model::{Call, Ending, Event, Frame, Slice, Thread};
use crate::open::Contents;
use crate::stack::Visitor;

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

/// Keeps the last lines, each with its number.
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
    fn forget_earlier_window(&mut self) {
        if !self.open.is_empty() {
            self.dropped = self.open.last().map(|(_, line)| end_of(line));
            self.open.clear();
            self.ended.clear();
        }
    }
}

impl Visitor for Recent {
    fn restore(&mut self, stack: &[Frame]) {
        for _ in stack {
            self.outliner.push();
        }
    }

    fn push(&mut self, _: &[Frame]) {
        self.forget_earlier_window();
        self.outliner.push();
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        let Some(frame) = stack.last() else { return };
        let (number, line) = self.outliner.pop(frame, slice);
        match line.item {
            Item::Call { ending: Some(Ending::Open), .. } => self.open.push((number, line)),
            _ => self.keep((number, line)),
        }
    }

    fn call(&mut self, call: &Call<'_>) {
        self.outliner.note(call);
    }

    fn event(&mut self, event: &Event<'_>) {
        self.forget_earlier_window();
        let line = self.outliner.event(event);
        self.keep(line);
    }
}

pub(crate) fn tail(
    contents: &Contents,
    thread: &Thread,
    last: Option<Nanos>,
    calls: usize,
) -> Result<Tail> {
    contents.need_times()?;
    let index = &contents.index;
    let sequences = index.threads.sequences_of(thread);
    let has_events = |&one: &usize| index.chunks_of(one).iter().any(|chunk| chunk.events > 0);
    let Some(sequence) = sequences.clone().rfind(has_events).or(sequences.last()) else {
        return Ok(Tail::default());
    };
    let mut chunks = index.chunks_of(sequence);
    // Under a filter of functions, the last calls that pass it may be anywhere.
    if contents.options.functions.is_empty() {
        chunks = last_chunks(chunks, calls);
    }
    let recent = Recent {
        outliner: Outliner::new(thread.index),
        limit: calls,
        ended: VecDeque::new(),
        open: Vec::new(),
        dropped: None,
    };
    let mut filter = FunctionFilter::new(contents, recent);
    index.replay(chunks, &mut Scratch::default(), &mut filter)?;

    let Recent { ended, open, dropped, .. } = filter.visitor;
    let starts = open.iter().filter_map(|(_, line)| Some(line.start?.0));
    let latest = ended.iter().map(|(_, line)| end_of(line)).chain(starts).max().unwrap_or(0);
    let since = last.map_or(0, |last| latest.saturating_sub(last.0));
    let mut lines = open;
    lines.extend(ended.into_iter().filter(|(_, line)| end_of(line) >= since));
    lines.sort_by_key(|(number, _)| *number);
    let mut lines: Vec<_> = lines.into_iter().map(|(_, line)| line).collect();
    complete(&mut lines, contents);
    Ok(Tail {
        lines,
        is_cut: dropped.is_some_and(|end| end >= since),
        may_lack_callers: index.threads.sequences[sequence].may_lack_callers,
    })
}

/// Enough of the last chunks to hold more than `calls` ended calls.
fn last_chunks(chunks: &[Chunk], calls: usize) -> &[Chunk] {
    let mut first = chunks.len() - 1;
    let mut events = 0;
    // Two events make a call, but for the entries of the calls that stay open.
    while first > 0 && events / 2 <= calls as u64 {
        first -= 1;
        events += chunks[first].events;
    }
    &chunks[first..]
}
