//! Work that all cores share and one thread takes in order, with a bounded amount under way.

use std::sync::{Mutex, PoisonError};

use crate::format::native::BufferRef;
use crate::{Progress, Result};

/// The bytes of buffers that a worker takes at a time.
const BATCH_BYTES: u64 = 512 << 10;
/// More workers than this would only hold memory, waiting for the one thread that takes their work.
const MAX_WORKERS: usize = 16;
/// Finished batches that may wait for each worker.
pub(crate) const WAITING: usize = 3;

/// Splits buffers into ranges of about equal work.
pub(crate) fn batches(buffers: &[BufferRef]) -> Vec<std::ops::Range<usize>> {
    let (mut batches, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (index, buffer) in buffers.iter().enumerate() {
        bytes += u64::from(buffer.size);
        if bytes >= BATCH_BYTES || index + 1 == buffers.len() {
            batches.push(start..index + 1);
            (start, bytes) = (index + 1, 0);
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
        let start = |first| {
            let ((sender, receiver), work) = (crossbeam::channel::bounded(WAITING), &work);
            scope.spawn(move || {
                let mut state = State::default();
                let mut mine = jobs.iter().skip(first).step_by(workers);
                mine.all(|job| sender.send(work(job, &mut state)).is_ok())
            });
            receiver
        };
        let receivers: Vec<_> = (0..workers).map(start).collect();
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

fn bytes_in(buffers: &[BufferRef]) -> u64 {
    buffers.iter().map(|buffer| u64::from(buffer.size)).sum()
}

impl<'a> Meter<'a> {
    pub fn new(progress: Option<&'a Progress>, buffers: &[BufferRef]) -> Self {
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
