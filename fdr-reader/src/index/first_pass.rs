//! The first pass over the records, which opening a log makes.
//!
//! It verifies every buffer, finds the calls that each sequence begins inside, and saves the tracker
//! now and then. Later passes start from those saved states, in parallel and with whole stacks.
//! If it finds [`Exitless`] entries, it is made a second time, with their calls ended.

use std::collections::BTreeSet;
use std::ops::Range;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use crate::format::native::{BlockRef, Files, Scratch};
use crate::index::pipeline::{self, Meter};
use crate::model::call::Visitor;
use crate::model::thread::Threads;
use crate::stack::summary::{Summarizer, Summary};
use crate::stack::words::FIRST_RECORD;
use crate::stack::{Entry, Tracker};
use crate::{Ending, Error, Options, Recording, Result};

/// The deepest stack that is read.
pub(crate) const MAX_DEPTH: usize = 1 << 21;
/// The usual bytes in a run. A small log has shorter ones, so that it has `MIN_RUNS`.
const RUN_BYTES: usize = 2 << 20;
const MIN_RUNS: usize = 64;
/// About the most memory in saved trackers. Where stacks are deep, runs get longer instead.
const SAVED_BYTES: usize = 8 << 20;
/// The most exitless entries that are listed. Further calls keep their callees, and are only marked.
const MAX_EXITLESS: usize = 1 << 20;

/// The entries whose exits may be unrecorded, by sequence.
#[derive(Default)]
pub(crate) struct Exitless {
    by_sequence: FxHashMap<usize, Vec<Entry>>,
    len: usize,
}

impl Exitless {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Those of one sequence, sorted.
    pub fn of(&self, sequence: usize) -> &[Entry] {
        self.by_sequence.get(&sequence).map_or(&[], Vec::as_slice)
    }
}

/// Lists the exitless entries of one sequence.
struct Lister<'a> {
    sequence: usize,
    found: &'a mut Exitless,
}

impl Visitor for Lister<'_> {
    const TAKES_FAST_PATH: bool = true;

    fn exitless(&mut self, entry: Entry) {
        if self.found.len < MAX_EXITLESS {
            self.found.by_sequence.entry(self.sequence).or_default().push(entry);
            self.found.len += 1;
        }
    }
}

/// Buffers of one sequence that can be replayed on their own.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub sequence: usize,
    pub buffers: Range<usize>,
    /// The tracker before them, and how many ancestors had ended. A sequence's first run has none.
    pub saved: Option<(Tracker, usize)>,
    /// The events in them that lie inside a window.
    pub events: u64,
}

/// What the survey found. Unless `damaged` and `unknown` are empty, it must be made again.
#[derive(Default)]
pub(crate) struct FirstPass {
    pub runs: Vec<Chunk>,
    pub damaged: Vec<BlockRef>,
    /// Recordings, and the function ids that their tables lack.
    pub unknown: BTreeSet<(usize, u32)>,
    /// Buffers that end inside a record.
    pub overruns: usize,
    /// Those that it was not given.
    pub exitless: Exitless,
}

impl FirstPass {
    pub fn make(
        files: &Files,
        recordings: &[Recording],
        threads: &mut Threads,
        exitless: &Exitless,
        options: &Options,
    ) -> Result<Self> {
        let Threads { all, sequences, buffers } = threads;
        let bounds: Vec<_> = (sequences.iter())
            .map(|sequence| {
                (sequence.buffers.end, all[sequence.thread].recording, all[sequence.thread].pid)
            })
            .collect();
        let locate = |buffer: usize| {
            let sequence = bounds.partition_point(|(end, ..)| *end <= buffer);
            let (_, recording, pid) = bounds[sequence];
            (sequence, recordings[recording].context(pid, exitless.of(sequence)))
        };
        let reduce = |batch: &Range<usize>, (space, reducer): &mut (Scratch, Summarizer)| {
            let one = |index: usize| {
                let (buffer, context) = (&buffers[index], locate(index).1);
                let start = context.clock.at(buffer.ticks);
                let words = files.load(buffer, true, space)?;
                Ok(words.map(|words| reducer.reduce(context, &words[FIRST_RECORD..], start)))
            };
            batch.clone().map(one).collect::<Result<Vec<Option<Summary>>>>()
        };

        let total: usize = buffers.iter().map(|buffer| buffer.size as usize).sum();
        let least = RUN_BYTES.min(total / MIN_RUNS);
        let (meter, mut space) =
            (Meter::new(options.progress.as_ref(), buffers), Scratch::default());
        let (mut survey, mut current, mut run_bytes) = (FirstPass::default(), None, 0);
        pipeline::in_order(&pipeline::batches(buffers), reduce, |batch, summaries| {
            for (index, summary) in batch.clone().zip(summaries) {
                let (number, context) = locate(index);
                let (sequence, buffer) = (&mut sequences[number], &buffers[index]);
                let (first, thread) = (index == sequence.buffers.start, &mut all[sequence.thread]);
                let visitor = &mut Lister { sequence: number, found: &mut survey.exitless };
                let tracker = current
                    .get_or_insert_with(|| Tracker::start(context, sequence.start, &[], visitor));
                if first || run_bytes >= least.max(tracker.weight() * (total / SAVED_BYTES + 1)) {
                    let saved = (!first).then(|| (tracker.clone(), sequence.ancestors.len()));
                    survey.runs.push(Chunk {
                        sequence: number,
                        buffers: index..index,
                        saved,
                        events: 0,
                    });
                    run_bytes = 0;
                }
                survey.damaged.extend(summary.is_none().then_some(buffer.place));
                let summary = summary.unwrap_or_default();
                if let Some(rest) = summary.apply(context, tracker, visitor) {
                    let records = &files.reload(buffer, &mut space)?[FIRST_RECORD..];
                    tracker.feed_rest(context, records, rest, visitor);
                }
                let is_last = index + 1 == sequence.buffers.end;
                if is_last {
                    tracker.doubt_open_frames(summary.thread_ended, visitor);
                }
                sequence.ancestors.extend(tracker.take_orphans());
                if tracker.depth() + sequence.ancestors.len() > MAX_DEPTH {
                    return Err(Error::TooDeep { tid: thread.tid, limit: MAX_DEPTH });
                }
                survey.note(thread.recording, &summary);
                run_bytes += buffer.size as usize;
                sequence.end = tracker.now();
                thread.events += summary.events;
                (thread.end, thread.has_ended) = (Nanos(sequence.end), summary.thread_ended);
                if is_last {
                    current = None;
                }
            }
            meter.add(&buffers[batch.clone()]);
            Ok(())
        })?;
        end_threads(recordings, threads);
        for entries in survey.exitless.by_sequence.values_mut() {
            entries.sort_unstable();
        }
        Ok(survey)
    }

    fn note(&mut self, recording: usize, summary: &Summary) {
        self.unknown.extend(summary.unknown.iter().map(|&id| (recording, id)));
        self.overruns += usize::from(summary.overrun);
        if let Some(run) = self.runs.last_mut() {
            run.buffers.end += 1;
            run.events += summary.events;
        }
    }
}

/// A thread that is blocked in a call stays in it for as long as its process shows signs of life.
fn end_threads(recordings: &[Recording], threads: &mut Threads) {
    let process = |thread: &crate::Thread| (thread.recording, thread.pid, thread.program_number);
    let mut last_seen = FxHashMap::default();
    for thread in &threads.all {
        let end = last_seen.entry(process(thread)).or_insert(0);
        *end = thread.end.0.max(*end);
    }
    let mut latest = vec![0; recordings.len()];
    last_seen.iter().for_each(|((index, ..), end)| latest[*index] = latest[*index].max(*end));
    for thread in &threads.all {
        let last = &mut threads.sequences[thread.sequences.end - 1];
        if thread.has_ended {
            last.ending = Ending::Unwound;
        } else if recordings[thread.recording].has_all_ends {
            // A snapshot of a program that hangs has no event in its window, but must show the stacks.
            let window = recordings[thread.recording].windows.last();
            let silent = window.map(|at| at.start().0).filter(|&at| at > latest[thread.recording]);
            last.end = silent.unwrap_or(last_seen[&process(thread)]);
        }
    }
}
