//! Puts each thread's buffers in order and splits them into *sequences*, which have no gap.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fdr_core::Nanos;

use crate::format::native::{BufferRef, Files};
use crate::stack::{Context, Entry};
use crate::{Ending, FunctionIndex, Options, Recording, Result};

/// A thread that has records in the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Thread {
    /// Its place in [`Log::threads`](crate::Log::threads).
    pub index: usize,
    /// Its recording's place in [`Log::recordings`](crate::Log::recordings).
    pub recording: usize,
    /// Its number, unique in the recording although the system reuses ids.
    pub number: u32,
    /// The host's name.
    pub host: Arc<str>,
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// Its latest name.
    pub name: String,
    /// The executable that its process ran, or an empty path.
    pub program: Arc<Path>,
    /// When its records begin.
    pub start: Nanos,
    /// The time of its last event.
    pub end: Nanos,
    /// Its events inside the window.
    pub events: u64,
    /// Whether its records go back to its start, without a gap.
    pub is_whole: bool,
    /// Whether the log shows that it ended.
    pub has_ended: bool,
    pub(crate) program_number: u32,
    pub(crate) sequences: Range<usize>,
}

impl Thread {
    /// The last part of its program's path.
    pub fn program_name(&self) -> &str {
        self.program.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// Buffers of one thread with consecutive numbers.
#[derive(Debug)]
pub(crate) struct Sequence {
    pub thread: usize,
    pub buffers: Range<usize>,
    pub start: u64,
    /// When and how the calls end that are open after its last record.
    pub end: u64,
    pub ending: Ending,
    /// The calls that it begins inside, innermost first.
    pub ancestors: Vec<FunctionIndex>,
}

/// The threads of a log, with their buffers in order.
#[derive(Default)]
pub(crate) struct Threads {
    pub all: Vec<Thread>,
    pub sequences: Vec<Sequence>,
    pub buffers: Vec<BufferRef>,
}

impl Threads {
    pub fn gather(files: &Files, recordings: &[Recording], options: &Options) -> Result<Self> {
        let mut threads = Threads::default();
        for (index, recording) in recordings.iter().enumerate() {
            let of_part = |&part: &usize| {
                let buffers = files.parts[part].buffers.iter();
                buffers.map(move |buffer| BufferRef { part: part as u32, ..*buffer })
            };
            let mut buffers: Vec<_> = recording.parts.iter().flat_map(of_part).collect();
            buffers.sort_unstable_by_key(|one| (one.thread, one.sequence, !one.size, one.part));
            buffers.dedup_by_key(|one| (one.thread, one.sequence));
            for own in buffers.chunk_by(|a, b| a.thread == b.thread) {
                let start = files.buffer_header(&own[own.len() - 1])?.start;
                let program = recording.programs.get(&start.program.get()).cloned();
                let thread = Thread {
                    index: threads.all.len(),
                    recording: index,
                    number: own[0].thread,
                    host: recording.host.clone(),
                    pid: start.pid.get(),
                    tid: start.tid.get(),
                    name: String::from_utf8_lossy(fdr_core::until_nul(&start.name)).into(),
                    program: program.unwrap_or_else(|| Path::new("").into()),
                    start: Nanos(recording.clock.at(own[0].ticks)),
                    end: Nanos(0),
                    events: 0,
                    is_whole: own[own.len() - 1].sequence as usize == own.len() - 1,
                    has_ended: false,
                    program_number: start.program.get(),
                    sequences: 0..0,
                };
                if options.keeps_thread(&thread) {
                    threads.add(thread, recording, own);
                }
            }
        }
        Ok(threads)
    }

    fn add(&mut self, thread: Thread, recording: &Recording, buffers: &[BufferRef]) {
        let first = self.sequences.len();
        for unbroken in buffers.chunk_by(|a, b| a.sequence + 1 == b.sequence) {
            let start = recording.clock.at(unbroken[0].ticks);
            self.sequences.push(Sequence {
                thread: thread.index,
                buffers: self.buffers.len()..self.buffers.len() + unbroken.len(),
                start,
                end: start,
                ending: Ending::Open,
                ancestors: Vec::new(),
            });
            self.buffers.extend_from_slice(unbroken);
        }
        self.all.push(Thread { sequences: first..self.sequences.len(), ..thread });
    }
}

impl Recording {
    pub(crate) fn context<'a>(&'a self, pid: u32, exitless: &'a [Entry]) -> Context<'a> {
        let Recording { slots, clock, marks, switch_times: switches, .. } = self;
        Context { slots, clock, marks, switches, pid, exitless }
    }
}
