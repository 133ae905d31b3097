//! The first pass over the records, which opening a log makes.
//!
//! It verifies every buffer, finds the calls that each strand begins inside, and saves the machine
//! now and then. Later passes start from those saved states, in parallel and with whole stacks.
//! If it finds [`Exitless`] entries, it is made a second time, with their calls ended.

use std::collections::BTreeSet;
use std::ops::Range;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use crate::format::native::{Files, Place, Space};
use crate::index::pipeline::{self, Meter};
use crate::model::call::Sink;
use crate::model::thread::Threads;
use crate::stack::summary::{Reducer, Residue};
use crate::stack::words::FIRST_RECORD;
use crate::stack::{Entry, Machine};
use crate::{Ending, Error, Options, Recording, Result};

/// The deepest stack that is read.
pub(crate) const MAX_DEPTH: usize = 1 << 21;
/// The usual bytes in a run. A small log has shorter ones, so that it has `MIN_RUNS`.
const RUN_BYTES: usize = 2 << 20;
const MIN_RUNS: usize = 64;
/// About the most memory in saved machines. Where stacks are deep, runs get longer instead.
const SAVED_BYTES: usize = 8 << 20;
/// The most exitless entries that are listed. Further calls keep their callees, and are only marked.
const MAX_EXITLESS: usize = 1 << 20;

/// The entries whose exits may be unrecorded, by strand.
#[derive(Default)]
pub(crate) struct Exitless {
    by_strand: FxHashMap<usize, Vec<Entry>>,
    len: usize,
}

impl Exitless {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Those of one strand, sorted.
    pub fn of(&self, strand: usize) -> &[Entry] {
        self.by_strand.get(&strand).map_or(&[], Vec::as_slice)
    }
}

/// Lists the exitless entries of one strand.
struct Lister<'a> {
    strand: usize,
    found: &'a mut Exitless,
}

impl Sink for Lister<'_> {
    const TAKES_PLAIN: bool = true;

    fn exitless(&mut self, entry: Entry) {
        if self.found.len < MAX_EXITLESS {
            self.found.by_strand.entry(self.strand).or_default().push(entry);
            self.found.len += 1;
        }
    }
}

/// Buffers of one strand that can be replayed on their own.
#[derive(Debug)]
pub(crate) struct Run {
    pub strand: usize,
    pub buffers: Range<usize>,
    /// The machine before them, and how many ancestors had ended. A strand's first run has none.
    pub saved: Option<(Machine, usize)>,
    /// The events in them that lie inside a window.
    pub events: u64,
}

/// What the survey found. Unless `damaged` and `unknown` are empty, it must be made again.
#[derive(Default)]
pub(crate) struct Survey {
    pub runs: Vec<Run>,
    pub damaged: Vec<Place>,
    /// Recordings, and the function ids that their tables lack.
    pub unknown: BTreeSet<(usize, u32)>,
    /// Buffers that end inside a record.
    pub overruns: usize,
    /// Those that it was not given.
    pub exitless: Exitless,
}

impl Survey {
    pub fn make(
        files: &Files,
        recordings: &[Recording],
        threads: &mut Threads,
        exitless: &Exitless,
        options: &Options,
    ) -> Result<Self> {
        let Threads { all, strands, buffers } = threads;
        let bounds: Vec<_> = (strands.iter())
            .map(|strand| {
                (strand.buffers.end, all[strand.thread].recording, all[strand.thread].pid)
            })
            .collect();
        let locate = |buffer: usize| {
            let strand = bounds.partition_point(|(end, ..)| *end <= buffer);
            let (_, recording, pid) = bounds[strand];
            (strand, recordings[recording].context(pid, exitless.of(strand)))
        };
        let reduce = |batch: &Range<usize>, (space, reducer): &mut (Space, Reducer)| {
            let one = |index: usize| {
                let (buffer, context) = (&buffers[index], locate(index).1);
                let start = context.clock.at(buffer.ticks);
                let words = files.load(buffer, true, space)?;
                Ok(words.map(|words| reducer.reduce(context, &words[FIRST_RECORD..], start)))
            };
            batch.clone().map(one).collect::<Result<Vec<Option<Residue>>>>()
        };

        let total: usize = buffers.iter().map(|buffer| buffer.size as usize).sum();
        let least = RUN_BYTES.min(total / MIN_RUNS);
        let (meter, mut space) = (Meter::new(options.progress.as_ref(), buffers), Space::default());
        let (mut survey, mut current, mut run_bytes) = (Survey::default(), None, 0);
        pipeline::in_order(&pipeline::batches(buffers), reduce, |batch, residues| {
            for (index, residue) in batch.clone().zip(residues) {
                let (number, context) = locate(index);
                let (strand, buffer) = (&mut strands[number], &buffers[index]);
                let (first, thread) = (index == strand.buffers.start, &mut all[strand.thread]);
                let sink = &mut Lister { strand: number, found: &mut survey.exitless };
                let machine =
                    current.get_or_insert_with(|| Machine::start(context, strand.start, &[], sink));
                if first || run_bytes >= least.max(machine.weight() * (total / SAVED_BYTES + 1)) {
                    let saved = (!first).then(|| (machine.clone(), strand.ancestors.len()));
                    survey.runs.push(Run {
                        strand: number,
                        buffers: index..index,
                        saved,
                        events: 0,
                    });
                    run_bytes = 0;
                }
                survey.damaged.extend(residue.is_none().then_some(buffer.place));
                let residue = residue.unwrap_or_default();
                if let Some(rest) = residue.apply(context, machine, sink) {
                    let records = &files.reload(buffer, &mut space)?[FIRST_RECORD..];
                    machine.feed_rest(context, records, rest, sink);
                }
                let is_last = index + 1 == strand.buffers.end;
                if is_last {
                    machine.doubt_open_frames(residue.thread_ended, sink);
                }
                strand.ancestors.extend(machine.take_orphans());
                if machine.depth() + strand.ancestors.len() > MAX_DEPTH {
                    return Err(Error::TooDeep { tid: thread.tid, limit: MAX_DEPTH });
                }
                survey.note(thread.recording, &residue);
                run_bytes += buffer.size as usize;
                strand.end = machine.now();
                thread.events += residue.events;
                (thread.end, thread.has_ended) = (Nanos(strand.end), residue.thread_ended);
                if is_last {
                    current = None;
                }
            }
            meter.add(&buffers[batch.clone()]);
            Ok(())
        })?;
        end_threads(recordings, threads);
        for entries in survey.exitless.by_strand.values_mut() {
            entries.sort_unstable();
        }
        Ok(survey)
    }

    fn note(&mut self, recording: usize, residue: &Residue) {
        self.unknown.extend(residue.unknown.iter().map(|&id| (recording, id)));
        self.overruns += usize::from(residue.overrun);
        if let Some(run) = self.runs.last_mut() {
            run.buffers.end += 1;
            run.events += residue.events;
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
        let last = &mut threads.strands[thread.strands.end - 1];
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
