//! Work that all cores share and one thread takes in order, with a bounded amount under way.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::error::Result;
use crate::format::BufferRef;
use crate::model::Progress;

/// The bytes of buffers that a worker takes at a time.
const BATCH_BYTES: u64 = 512 << 10;
/// More workers than this would only hold memory, waiting for the one thread that takes their work.
const MAX_WORKERS: usize = 16;
/// Finished batches that may wait for each worker.
pub(super) const WAITING: usize = 3;

/// Splits buffers into ranges of about equal work.
pub(crate) fn batches(buffers: &[BufferRef]) -> Vec<Range<usize>> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, buffer) in buffers.iter().enumerate() {
        bytes += u64::from(buffer.size);
        if bytes >= BATCH_BYTES || index + 1 == buffers.len() {
            batches.push(start..index + 1);
            start = index + 1;
            bytes = 0;
        }
    }
    batches
}

/// Maps `jobs` with `work` on all cores, and gives the results to `take` in order, on this thread.
pub(crate) fn in_order<Job: Sync, State: Default, Done: Send>(
    jobs: &[Job],
    work: impl Fn(&Job, &mut State) -> Result<Done> + Sync,
    mut take: impl FnMut(&Job, Done) -> Result<()>,
) -> Result<()> {
    if let [job] = jobs {
        return take(job, work(job, &mut State::default())?);
    }
    let workers = rayon::current_num_threads().min(jobs.len()).min(MAX_WORKERS);
    // These threads block on their channels, which those of rayon's pool must not do.
    std::thread::scope(|scope| {
        let work = &work;
        let mut receivers = Vec::new();
        for first in 0..workers {
            let (sender, receiver) = crossbeam::channel::bounded(WAITING);
            receivers.push(receiver);
            scope.spawn(move || {
                let mut state = State::default();
                for job in jobs.iter().skip(first).step_by(workers) {
                    if sender.send(work(job, &mut state)).is_err() {
                        break;
                    }
                }
            });
        }
        for (job, receiver) in jobs.iter().zip(receivers.iter().cycle()) {
            // A worker hangs up only by a panic, which the scope passes on.
            let Ok(done) = receiver.recv() else { break };
            take(job, done?)?;
        }
        Ok(())
    })
}

/// Counts one pass over buffers for the user's progress bar.
pub(crate) struct Meter<'a> {
    progress: Option<&'a Progress>,
    done: Mutex<u64>,
    total: u64,
}

fn bytes_in<'a>(buffers: impl IntoIterator<Item = &'a BufferRef>) -> u64 {
    buffers.into_iter().map(|buffer| u64::from(buffer.size)).sum()
}

impl<'a> Meter<'a> {
    pub(super) fn new<'b>(
        progress: Option<&'a Progress>,
        buffers: impl IntoIterator<Item = &'b BufferRef>,
    ) -> Self {
        Meter { progress, done: Mutex::new(0), total: bytes_in(buffers) }
    }

    pub fn add(&self, buffers: &[BufferRef]) {
        if let Some(progress) = self.progress {
            // The lock is held over the call, so that the count that it sees only grows.
            let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
            *done += bytes_in(buffers);
            progress(*done, self.total);
        }
    }
}
