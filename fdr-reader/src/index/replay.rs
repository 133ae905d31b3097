//! The finished index, which replays any of its records for a visitor.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};

use crossbeam_queue::ArrayQueue;
use fdr_core::Nanos;
use rayon::prelude::*;
use thread_local::ThreadLocal;

use super::chunk::Chunk;
use super::exitless::Exitless;
use super::first_pass::FirstPass;
use super::pipeline::{self, Meter};
use super::recordings::Recordings;
use super::threads::Threads;
use crate::error::Result;
use crate::format::words::FIRST_RECORD;
use crate::format::{BufferRef, Files, Scratch};
use crate::model::{Progress, Thread};
use crate::stack::{Context, Visitor};

pub(crate) struct Index {
    pub files: Files,
    pub recordings: Recordings,
    pub threads: Threads,
    /// In the order of the buffers.
    chunks: Vec<Chunk>,
    exitless: Exitless,
    progress: Option<Progress>,
}

impl Index {
    /// From the last of the first passes, which was given `exitless`.
    pub fn new(
        files: Files,
        recordings: Recordings,
        FirstPass { threads, chunks, .. }: FirstPass,
        exitless: Exitless,
        progress: Option<Progress>,
    ) -> Self {
        Index { files, recordings, threads, chunks, exitless, progress }
    }

    pub fn thread_of(&self, sequence: usize) -> &Thread {
        &self.threads.all[self.threads.sequences[sequence].thread]
    }

    /// The chunks of a sequence. Each sequence has one or more.
    pub fn chunks_of(&self, sequence: usize) -> &[Chunk] {
        let start = self.chunks.partition_point(|chunk| chunk.sequence < sequence);
        let end = self.chunks.partition_point(|chunk| chunk.sequence <= sequence);
        &self.chunks[start..end]
    }

    pub fn buffers_of(&self, chunk: &Chunk) -> &[BufferRef] {
        &self.threads.buffers[chunk.buffers.clone()]
    }

    /// When a chunk begins.
    pub fn start_of(&self, chunk: &Chunk) -> u64 {
        match &chunk.checkpoint {
            Some(checkpoint) => checkpoint.tracker.now(),
            None => self.threads.sequences[chunk.sequence].start,
        }
    }

    /// The chunks of a sequence that hold its events during `times`.
    pub fn chunks_during(&self, sequence: usize, times: RangeInclusive<u64>) -> &[Chunk] {
        let start = |chunk: &Chunk| self.start_of(chunk);
        let chunks = self.chunks_of(sequence);
        // The entry of a call with a precise time has an earlier one.
        let clock = &self.recordings.all[self.thread_of(sequence).recording].coarse_clock;
        let lag = clock
            .as_ref()
            .map_or(0, |clock| clock.resolution.0.saturating_add(clock.longest_stop.0));
        let first = chunks
            .partition_point(|chunk| start(chunk) < times.start().saturating_sub(lag))
            .saturating_sub(1);
        let end = chunks.partition_point(|chunk| start(chunk) <= *times.end());
        &chunks[first..end.max(first)]
    }

    /// The entries, exits and custom events inside the windows.
    pub fn events(&self) -> u64 {
        self.threads.all.iter().map(|thread| thread.events).sum()
    }

    /// The time from the first of them to the last.
    pub fn span(&self) -> Option<RangeInclusive<Nanos>> {
        if self.events() == 0 {
            return None;
        }
        let mut start = u64::MAX;
        let mut end = 0;
        for thread in self.threads.all.iter().filter(|thread| thread.events > 0) {
            let windows = self.recordings.contexts[thread.recording].boundaries.span();
            start = start.min(thread.start.0.max(*windows.start()));
            end = end.max(thread.end.0.min(*windows.end()));
        }
        Some(Nanos(start)..=Nanos(end.max(start)))
    }

    /// A meter for a pass over all buffers.
    pub fn meter(&self) -> Meter<'_> {
        Meter::new(self.progress.as_ref(), &self.threads.buffers)
    }

    fn context(&self, sequence: usize) -> Context<'_> {
        let thread = self.thread_of(sequence);
        self.recordings.contexts[thread.recording].thread(thread.pid, self.exitless.of(sequence))
    }

    /// Replays consecutive chunks of one sequence.
    pub fn replay(
        &self,
        chunks: &[Chunk],
        scratch: &mut Scratch,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else { return Ok(()) };
        let sequence = &self.threads.sequences[first.sequence];
        let context = self.context(first.sequence);
        let mut tracker = match &first.checkpoint {
            None => sequence.tracker(context, visitor),
            Some(checkpoint) => {
                let mut tracker = checkpoint.tracker.clone();
                tracker.insert_ancestors(&sequence.ancestors[checkpoint.ended_ancestors..]);
                visitor.passes(&[], tracker.now());
                visitor.restore(tracker.visible());
                tracker
            }
        };
        for buffer in &self.threads.buffers[first.buffers.start..last.buffers.end] {
            let words = self.files.load(buffer, scratch)?;
            tracker.feed(context, &words[FIRST_RECORD..], visitor);
        }
        if last.buffers.end == sequence.buffers.end {
            tracker.finish(context, sequence.end, sequence.ending, visitor);
        } else {
            visitor.passes(tracker.visible(), tracker.now());
            visitor.release(tracker.visible());
        }
        Ok(())
    }

    /// Replays every chunk on all cores, in any order, and gives each worker's visitor.
    pub fn replay_all<V: Visitor + Send>(&self, new: impl Fn() -> V + Sync) -> Result<Vec<V>> {
        self.replay_all_with(new, |_, _| {})
    }

    /// As [`Index::replay_all`], where `begin` tells a visitor which chunk it gets next.
    pub fn replay_all_with<V: Visitor + Send>(
        &self,
        new: impl Fn() -> V + Sync,
        begin: impl Fn(&mut V, &Chunk) + Sync,
    ) -> Result<Vec<V>> {
        self.replay_each(&Vec::from_iter(&self.chunks), new, begin)
    }

    /// The same for some chunks.
    pub fn replay_each<V: Visitor + Send>(
        &self,
        chunks: &[&Chunk],
        new: impl Fn() -> V + Sync,
        begin: impl Fn(&mut V, &Chunk) + Sync,
    ) -> Result<Vec<V>> {
        let buffers = chunks.iter().flat_map(|chunk| self.buffers_of(chunk));
        let meter = Meter::new(self.progress.as_ref(), buffers);
        let workers = ThreadLocal::new();
        chunks.par_iter().with_max_len(4).try_for_each(|&chunk| {
            let worker = workers.get_or(|| RefCell::new((new(), Scratch::default())));
            let (visitor, scratch) = &mut *worker.borrow_mut();
            begin(visitor, chunk);
            meter.add(self.buffers_of(chunk));
            self.replay(std::slice::from_ref(chunk), scratch, visitor)
        })?;
        Ok(workers.into_iter().map(|worker| worker.into_inner().0).collect())
    }

    /// Replays every thread in turn for one visitor, while other cores read ahead.
    ///
    /// `begin` tells the visitor whose records come next, and `check` may end the pass now and then.
    pub fn replay_in_order<'a, V: Visitor>(
        &'a self,
        visitor: &mut V,
        begin: impl Fn(&mut V, &'a Thread),
        check: impl Fn(&mut V) -> Result<()>,
    ) -> Result<()> {
        let buffers = &self.threads.buffers;
        let spares = ArrayQueue::new((pipeline::WAITING + 2) * rayon::current_num_threads());
        let read = |batch: &Range<usize>, scratch: &mut Scratch| {
            let mut records: Vec<u64> = spares.pop().unwrap_or_default();
            records.clear();
            let mut ranges = Vec::with_capacity(batch.len());
            for buffer in &buffers[batch.clone()] {
                let start = records.len();
                records.extend_from_slice(&self.files.load(buffer, scratch)?[FIRST_RECORD..]);
                ranges.push(start..records.len());
            }
            Ok((records, ranges))
        };
        let meter = self.meter();
        let mut number = 0;
        let mut current = None;
        pipeline::in_order(&pipeline::batches(buffers), read, |batch, (records, ranges)| {
            for (index, range) in batch.clone().zip(ranges) {
                let sequence = &self.threads.sequences[number];
                let context = self.context(number);
                let tracker = match &mut current {
                    Some(tracker) => tracker,
                    None => {
                        begin(visitor, self.thread_of(number));
                        current.insert(sequence.tracker(context, visitor))
                    }
                };
                tracker.feed(context, &records[range], visitor);
                if index + 1 == sequence.buffers.end {
                    tracker.finish(context, sequence.end, sequence.ending, visitor);
                    current = None;
                    number += 1;
                }
            }
            meter.add(&buffers[batch.clone()]);
            // A full queue only means that this memory is freed.
            drop(spares.push(records));
            check(visitor)
        })
    }
}
