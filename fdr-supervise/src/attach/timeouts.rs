//! Keeps a call that a stop has broken off from starting its timeout over.
//!
//! The kernel sees to that for most. For `epoll_wait` and a few more, we take from the argument the time for
//! which the thread has slept, by the scheduler's clock. That may be too little, and is never too much.

use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::arch::calls::{self, Timeout};
use super::arch::{RED_ZONE, Registers};
use super::target::Target;
use crate::process::Task;

/// When a thread last ran, in milliseconds of its core's own clock.
const LAST_RAN: &str = "se.exec_start";
const SLEEPS: &str = "nr_voluntary_switches";

/// A wait with such a timeout, before the thread is stopped.
pub struct Sleep {
    /// No earlier than it began.
    began: Instant,
    /// How often the thread had gone to sleep.
    number: f64,
}

/// The scheduler's clock of a core, which only a thread that runs there can read.
fn clock_of(core: usize) -> Option<f64> {
    let before = sched_getaffinity(None).ok()?;
    let mut only = CpuSet::new();
    only.set(core.min(CpuSet::MAX_CPU - 1));
    sched_setaffinity(None, &only).ok()?;
    // It is noted when we wake up.
    std::thread::sleep(Duration::from_micros(1));
    let now = Task::own().scheduling(LAST_RAN);
    sched_setaffinity(None, &before).ok()?;
    now
}

impl Sleep {
    /// Nothing unless the thread is in such a wait, and the kernel tells since when.
    pub fn of(task: Task) -> Option<Sleep> {
        let number = task.scheduling(SLEEPS)?;
        calls::timeout(task.call()?.number)?;
        let core = task.stat(39)?;
        let last_ran = task.scheduling(LAST_RAN).filter(|&time| time > 0.0)?;
        let slept =
            Duration::try_from_secs_f64((clock_of(core.parse().ok()?)? - last_ran) / 1e3).ok()?;
        let began = Instant::now().checked_sub(slept)?;
        (task.stat(39)? == core).then_some(Sleep { began, number })
    }

    /// Has the thread, which is stopped now, wait only for what is left.
    pub fn shorten(&self, task: Task, registers: &mut Registers, target: &Target) -> Option<()> {
        // The stop counts as one more sleep.
        let is_same_wait = registers.was_waiting() && task.scheduling(SLEEPS)? <= self.number + 1.0;
        // Only the C library's functions are known to have no use for the argument's register afterwards,
        // and none for the far end of the red zone.
        if !is_same_wait || !target.libc.addresses.contains(&registers.next_instruction()) {
            return None;
        }
        let slept = self.began.elapsed();
        match calls::timeout(registers.call()?)? {
            Timeout::Milliseconds(index) => {
                let whole = u64::try_from(*registers.argument(index) as i32).ok()?;
                *registers.argument(index) = whole.saturating_sub(slept.as_millis() as u64);
            }
            Timeout::Pointer(index) => {
                let [seconds, nanos]: [u64; 2] =
                    target.memory.read(*registers.argument(index)).ok()?;
                let whole =
                    Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanos))?;
                let left = whole.saturating_sub(slept);
                let place = registers.stack_pointer().checked_sub(RED_ZONE)?;
                target.memory.write(place, &[left.as_secs(), left.subsec_nanos().into()]).ok()?;
                *registers.argument(index) = place;
            }
        }
        Some(())
    }
}
