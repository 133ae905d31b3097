//! Puts each thread's buffers in order, each once, and splits them into sequences.

use std::ops::Range;
use std::path::Path;

use fdr_core::Nanos;
use fdr_core::buffer::NewBuffer;
use fdr_core::order::BufferOrder;
use rustc_hash::FxHashMap;

use super::recordings::Recordings;
use crate::clock::Clock;
use crate::error::Result;
use crate::format::{BufferRef, Files};
use crate::model::{Caller, Ending, FunctionIndex, Options, Recording, Thread, Watched};
use crate::stack::{Context, Tracker, Visitor};

/// Buffers of one thread with consecutive numbers.
pub(crate) struct Sequence {
    pub thread: usize,
    pub buffers: Range<usize>,
    /// Whether records of the thread are missing just before it.
    pub follows_gap: bool,
    pub start: u64,
    /// When the calls end that are open after its last record.
    pub end: u64,
    /// How they end.
    pub(super) ending: Ending,
    /// The calls that it begins inside, innermost first.
    pub(super) ancestors: Vec<FunctionIndex>,
    /// Those inside them that a Callers block has, outermost first.
    pub(super) callers: Vec<Caller>,
    /// Whether it may begin inside calls that are neither.
    pub may_lack_callers: bool,
}

impl Sequence {
    /// A tracker at its start.
    pub(super) fn tracker(&self, context: Context<'_>, visitor: &mut impl Visitor) -> Tracker {
        Tracker::start(context, self.start, (&self.ancestors, &self.callers), visitor)
    }
}

/// The threads of a log. Sequences and buffers are in the order of their threads, and then of time.
#[derive(Default)]
pub(crate) struct Threads {
    pub all: Vec<Thread>,
    pub sequences: Vec<Sequence>,
    pub buffers: Vec<BufferRef>,
}

impl Threads {
    /// Finds the threads that the options keep. What only records tell is left to the first pass.
    pub(super) fn gather(
        files: &Files,
        recordings: &Recordings,
        options: &Options,
    ) -> Result<Self> {
        let mut threads = Threads::default();
        for (index, recording) in recordings.all.iter().enumerate() {
            let clock = &recordings.contexts[index].clock;
            let mut buffers: Vec<_> =
                recordings.logs[index].iter().flat_map(|&log| files.buffers(log)).collect();
            buffers.sort_by_key(|buffer| buffer.thread);
            for own in buffers.chunk_by(|a, b| a.thread == b.thread) {
                let first_sequence = threads.sequences.len();
                let first_buffer = threads.buffers.len();
                threads.add_sequences(own, clock, &recording.watched);
                let sequences = &threads.sequences[first_sequence..];
                let last = files.buffer_header(&threads.buffers[threads.buffers.len() - 1])?.start;
                let thread = describe(index, recording, sequences, &last);
                if options.keeps_thread(&thread) {
                    threads.all.push(thread);
                } else {
                    threads.sequences.truncate(first_sequence);
                    threads.buffers.truncate(first_buffer);
                }
            }
        }
        Ok(threads)
    }

    /// Adds the buffers of the next thread, which may be in any order.
    fn add_sequences(&mut self, buffers: &[BufferRef], clock: &Clock, watched: &Watched) {
        let mut order = BufferOrder::default();
        for buffer in buffers {
            order.insert(buffer.sequence, buffer.size, buffer);
        }
        let thread = self.all.len();
        while let Some(next) = order.pop() {
            let index = self.buffers.len();
            self.buffers.push(*next.buffer);
            if let Some(sequence) = self.sequences.last_mut()
                && sequence.thread == thread
                && !next.follows_gap
            {
                sequence.buffers.end += 1;
                continue;
            }
            let start = clock.at(next.buffer.ticks);
            let (callers, are_all) =
                watched.callers_of(next.buffer.thread, next.buffer.sequence).unwrap_or_default();
            self.sequences.push(Sequence {
                thread,
                buffers: index..index + 1,
                follows_gap: next.follows_gap,
                start,
                end: start,
                ending: Ending::Open,
                ancestors: Vec::new(),
                callers,
                may_lack_callers: next.follows_gap && !are_all,
            });
        }
    }

    /// The indices of a thread's sequences. Each thread has one or more.
    pub fn sequences_of(&self, thread: &Thread) -> Range<usize> {
        let start = self.sequences.partition_point(|sequence| sequence.thread < thread.index);
        let end = self.sequences.partition_point(|sequence| sequence.thread <= thread.index);
        start..end
    }

    /// Decides, once the threads' ends are known, how the calls end that are still open then.
    ///
    /// A thread that is blocked in a call stays in it for as long as its process shows signs of life, or
    /// its supervisor has seen it live.
    pub(super) fn end_open_calls(&mut self, recordings: &[Recording]) {
        let mut process_ends = FxHashMap::default();
        let mut recording_ends = vec![0; recordings.len()];
        for thread in &self.all {
            let process_end = process_ends.entry(thread.process()).or_insert(0);
            *process_end = thread.end.0.max(*process_end);
            recording_ends[thread.recording] = thread.end.0.max(recording_ends[thread.recording]);
        }
        for thread in &self.all {
            let recording = &recordings[thread.recording];
            let last = self.sequences_of(thread).end - 1;
            let last = &mut self.sequences[last];
            if thread.has_ended {
                last.ending = Ending::Unwound;
            } else if recording.has_all_ends {
                last.end = process_ends[&thread.process()];
                // A snapshot of a hang has no event in its window, but must show the stacks.
                if let Some(window) = recording.windows.last()
                    && window.start().0 > recording_ends[thread.recording]
                {
                    last.end = window.start().0;
                }
                last.end = match recording.last_seen(thread) {
                    Some(seen) => seen.0.max(thread.end.0),
                    None => last.end.max(recording.end_of(thread).map_or(0, |end| end.time.0)),
                };
            } else if let (Some(until), Some(seen)) =
                (recording.whole_until, recording.last_seen(thread))
            {
                last.end = last.end.max(until.min(seen).0);
            }
        }
    }
}

/// The thread of these sequences, in the recording at `index`. `last` starts its last buffer.
fn describe(
    index: usize,
    recording: &Recording,
    sequences: &[Sequence],
    last: &NewBuffer,
) -> Thread {
    let life = recording.watched.lives.get(&last.thread.get());
    let own_name = || String::from_utf8_lossy(fdr_core::until_nul(&last.name)).into();
    let program = recording.programs.get(&last.program.get()).cloned();
    Thread {
        index: sequences[0].thread,
        recording: index,
        number: last.thread.get(),
        host: recording.host.clone(),
        pid: last.pid.get(),
        tid: last.tid.get(),
        name: life.and_then(|life| life.name.clone()).unwrap_or_else(own_name),
        cpu: life.and_then(|life| life.cpu),
        program: program.unwrap_or_else(|| Path::new("").into()),
        start: Nanos(sequences[0].start),
        end: Nanos(0),
        events: 0,
        is_whole: !sequences.iter().any(|sequence| sequence.follows_gap),
        has_ended: false,
        program_number: last.program.get(),
    }
}
