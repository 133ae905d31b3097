//! Measures for how long each of the program's threads is held up.
//!
//! A wait for a core does not count while the other threads run, since the thread would have waited anyway.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::process::Task;

#[derive(Default)]
pub struct Stopwatch(Mutex<HashMap<Task, Duration>>);

impl Stopwatch {
    /// The most that one thread has been held up, in all.
    pub fn longest(&self) -> Duration {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .copied()
            .max()
            .unwrap_or_default()
    }

    /// Counts from now, until the result is dropped.
    pub fn start(&self, task: Task) -> Lap<'_> {
        Lap { stopwatch: self, task, began: Instant::now() }
    }
}

pub struct Lap<'a> {
    stopwatch: &'a Stopwatch,
    task: Task,
    began: Instant,
}

impl Lap<'_> {
    /// Runs `wait`, which ends when we see the thread stopped. Of that, only our own wait for a core counts.
    pub fn until_stopped<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let (result, late) = Task::own().time_queued_during(wait);
        if let Some(late) = late {
            self.began = self.began.max(Instant::now() - late);
        }
        result
    }

    /// Runs `work`, in which the thread runs code for us.
    pub fn running<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (result, queued) = self.task.time_queued_during(work);
        self.began += queued.unwrap_or_default();
        result
    }
}

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        let mut times = self.stopwatch.0.lock().unwrap_or_else(PoisonError::into_inner);
        *times.entry(self.task).or_default() += self.began.elapsed();
    }
}
