//! The first pass over the records, which opening a log makes.
//!
//! All cores verify and summarize buffers, and one thread follows the summaries in order. It finds the
//! calls that each sequence begins inside, and takes a checkpoint of the stack now and then.

use std::collections::BTreeSet;
use std::ops::Range;

use fdr_core::Nanos;

use super::chunk::{Checkpoint, Chunk};
use super::exitless::Exitless;
use super::pipeline::{self, Meter};
use super::recordings::Recordings;
use super::threads::{Sequence, Threads};
use crate::error::{Error, Result};
use crate::format::words::FIRST_RECORD;
use crate::format::{BlockRef, BufferRef, Files, Scratch};
use crate::model::{Options, Thread};
use crate::stack::{Context, Summarizer, Summary, Tracker};

/// The deepest stack that is read.
const MAX_DEPTH: usize = 1 << 21;
/// The usual bytes in a chunk. A small log has shorter ones, so that it has `MIN_CHUNKS`.
const CHUNK_BYTES: usize = 2 << 20;
const MIN_CHUNKS: usize = 64;
/// About the most memory in checkpoints. Where stacks are deep, chunks get longer instead.
const CHECKPOINT_BYTES: usize = 8 << 20;

/// What the pass found. It must be made again unless `damaged`, `unknown_ids` and `exitless` are empty.
#[derive(Default)]
pub(crate) struct FirstPass {
    pub(super) threads: Threads,
    pub(super) chunks: Vec<Chunk>,
    pub damaged: Vec<BlockRef>,
    /// Recordings, and the function ids that their tables lack.
    pub unknown_ids: BTreeSet<(usize, u32)>,
    /// Buffers that end inside a record.
    pub overruns: usize,
    /// Those that the pass was not given.
    pub exitless: Exitless,
}

impl FirstPass {
    /// Makes the pass, with the calls of `exitless` ended at once.
    pub fn run(
        files: &Files,
        recordings: &Recordings,
        exitless: &Exitless,
        options: &Options,
    ) -> Result<Self> {
        let Threads { mut all, mut sequences, buffers } =
            Threads::gather(files, recordings, options)?;
        let mut contexts = Vec::new();
        let mut sequence_ends = Vec::new();
        for (index, sequence) in sequences.iter().enumerate() {
            let thread = &all[sequence.thread];
            contexts
                .push(recordings.contexts[thread.recording].thread(thread.pid, exitless.of(index)));
            sequence_ends.push(sequence.buffers.end);
        }
        let sequence_of = |buffer| sequence_ends.partition_point(|&end| end <= buffer);
        let summarize =
            |batch: &Range<usize>, (scratch, summarizer): &mut (Scratch, Summarizer)| {
                let mut summaries = Vec::with_capacity(batch.len());
                for index in batch.clone() {
                    let context = contexts[sequence_of(index)];
                    let start = context.clock.at(buffers[index].ticks);
                    let words = files.verify(&buffers[index], scratch)?;
                    let records = words.map(|words| &words[FIRST_RECORD..]);
                    summaries
                        .push(records.map(|records| summarizer.summarize(context, records, start)));
                }
                Ok(summaries)
            };

        let mut follower = Follower::new(files, &buffers, &mut all, &mut sequences);
        let meter = Meter::new(options.progress.as_ref(), &buffers);
        pipeline::in_order(&pipeline::batches(&buffers), summarize, |batch, summaries| {
            for (index, summary) in batch.clone().zip(summaries) {
                if summary.is_none() {
                    follower.found.damaged.push(buffers[index].block);
                }
                let sequence = sequence_of(index);
                follower.follow(
                    contexts[sequence],
                    sequence,
                    index,
                    &summary.unwrap_or_default(),
                )?;
            }
            meter.add(&buffers[batch.clone()]);
            Ok(())
        })?;

        let mut found = follower.found;
        found.threads = Threads { all, sequences, buffers };
        found.threads.end_open_calls(&recordings.all);
        found.exitless.sort();
        Ok(found)
    }
}

/// Takes the summaries of all buffers in order, and completes their threads and sequences.
struct Follower<'a> {
    files: &'a Files,
    buffers: &'a [BufferRef],
    threads: &'a mut [Thread],
    sequences: &'a mut [Sequence],
    found: FirstPass,
    /// `None` between sequences.
    tracker: Option<Tracker>,
    total_bytes: usize,
    chunk_bytes: usize,
    scratch: Scratch,
}

impl<'a> Follower<'a> {
    fn new(
        files: &'a Files,
        buffers: &'a [BufferRef],
        threads: &'a mut [Thread],
        sequences: &'a mut [Sequence],
    ) -> Self {
        Follower {
            files,
            buffers,
            threads,
            sequences,
            found: FirstPass::default(),
            tracker: None,
            total_bytes: buffers.iter().map(|buffer| buffer.size as usize).sum(),
            chunk_bytes: 0,
            scratch: Scratch::default(),
        }
    }

    /// Takes the buffer at `index`, which is of the sequence with this `number`.
    fn follow(
        &mut self,
        context: Context<'_>,
        number: usize,
        index: usize,
        summary: &Summary,
    ) -> Result<()> {
        self.add_to_chunk(number, index, summary.events);
        let sequence = &mut self.sequences[number];
        let thread = &mut self.threads[sequence.thread];
        self.found.unknown_ids.extend(summary.unknown_ids.iter().map(|&id| (thread.recording, id)));
        self.found.overruns += usize::from(summary.has_overrun);

        let visitor = &mut self.found.exitless.lister(number);
        let start = || Tracker::start(context, sequence.start, (&[], &sequence.callers), visitor);
        let tracker = self.tracker.get_or_insert_with(start);
        if let Some(rest) = summary.apply(context, tracker, visitor) {
            let words = self.files.load(&self.buffers[index], &mut self.scratch)?;
            tracker.feed_rest(context, &words[FIRST_RECORD..], rest, visitor);
        }
        sequence.ancestors.extend(tracker.take_ended_ancestors());
        if tracker.depth() + sequence.ancestors.len() > MAX_DEPTH {
            return Err(Error::TooDeep { tid: thread.tid, limit: MAX_DEPTH });
        }
        sequence.end = tracker.now();
        thread.end = Nanos(sequence.end);
        thread.events += summary.events;
        thread.has_ended = summary.thread_ended;
        if index + 1 == sequence.buffers.end {
            tracker.report_exitless(summary.thread_ended, visitor);
            self.tracker = None;
        }
        Ok(())
    }

    /// Puts a buffer that the tracker has not yet seen in the last chunk, or in a new one.
    fn add_to_chunk(&mut self, sequence: usize, index: usize, events: u64) {
        let size = self.buffers[index].size as usize;
        if let Some(tracker) = &self.tracker
            && self.chunk_bytes < self.full_chunk(tracker)
            && let Some(chunk) = self.found.chunks.last_mut()
        {
            chunk.buffers.end += 1;
            chunk.events += events;
            self.chunk_bytes += size;
            return;
        }
        let ended_ancestors = self.sequences[sequence].ancestors.len();
        let checkpoint =
            self.tracker.clone().map(|tracker| Checkpoint { tracker, ended_ancestors });
        self.found.chunks.push(Chunk { sequence, buffers: index..index + 1, checkpoint, events });
        self.chunk_bytes = size;
    }

    /// After how many bytes a checkpoint of `tracker` is worth its memory.
    fn full_chunk(&self, tracker: &Tracker) -> usize {
        let usual = CHUNK_BYTES.min(self.total_bytes / MIN_CHUNKS);
        usual.max(tracker.size() * (self.total_bytes / CHECKPOINT_BYTES + 1))
    }
}
