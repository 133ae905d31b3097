//! Stops a thread of the program so that its system call goes on afterwards.

use std::io;
use std::time::Instant;

use anyhow::{Result, anyhow};
use fdr_patch::thread;

use super::arch::Registers;
use super::refusals;
use super::stopwatch::{Lap, Stopwatch};
use super::target::Target;
use super::timeouts::Sleep;
use super::tracee::Tracee;
use super::transfers::{self, Rest};
use crate::process::Task;

/// Why a thread should not be stopped just now, if it should not. `finishes` says that its transfer can be finished.
pub fn obstacle(task: Task, finishes: bool) -> Option<String> {
    if task.state() == 'D' {
        return Some(format!("thread {} waits for a disk, or in vfork", task.0));
    }
    let call = task.call()?;
    let goes_on = finishes && transfers::is_finished(task, call.number, &call.arguments);
    (thread::would_be_cut_short(call.number, &call.arguments) && !goes_on && task.state() == 'S')
        .then(|| {
            format!(
                "thread {} is blocked in a transfer that a stop would cut short (system call {})",
                task.0, call.number
            )
        })
}

/// A thread of the program that is traced, and has yet to stop.
pub struct Seized {
    pub tracee: Tracee,
    sleep: Option<Sleep>,
}

impl Seized {
    /// The caller must go on to interrupt it. Nothing if it has ended.
    pub fn new(task: Task, sleep: Option<Sleep>) -> Result<Option<Seized>> {
        match Tracee::seize(task) {
            Ok(tracee) => Ok(Some(Seized { tracee, sleep })),
            Err(_) if task.has_ended() => Ok(None),
            Err(error) => Err(refusals::explain(task, error)),
        }
    }

    pub fn interrupt(&self) {
        // If it has ended, the wait says so.
        let _ = self.tracee.interrupt();
    }

    /// Waits until it has stopped, and sees to its system call. Nothing if it has ended.
    pub fn settle(&mut self, target: &Target, deadline: Instant) -> Result<Option<Registers>> {
        let settled = self.tracee.wait(deadline).and_then(|_| {
            let mut registers = self.tracee.registers()?;
            registers.resume_call();
            if let Some(sleep) = self.sleep.take() {
                sleep.shorten(self.tracee.task, &mut registers, target);
            }
            if let Some(finisher) = target.finisher
                && let Some(rest) = Rest::of(self.tracee.task, registers, &target.memory)
            {
                registers = rest.send_to(finisher, registers, &target.memory).unwrap_or(registers);
            }
            self.tracee.set_registers(&registers)?;
            Ok(registers)
        });
        match settled {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Err(anyhow!("thread {} does not stop", self.tracee.task.0))
            }
            settled => Ok(settled.ok()),
        }
    }
}

/// A thread of the program that is stopped. It goes on when this is dropped.
pub struct Held<'a> {
    pub tracee: Tracee,
    pub registers: Registers,
    pub lap: Lap<'a>,
}

impl<'a> Held<'a> {
    /// Stops one thread, while the others run. Nothing if it has ended.
    pub fn stop(
        task: Task,
        target: &Target,
        stopwatch: &'a Stopwatch,
        deadline: Instant,
    ) -> Result<Option<Held<'a>>> {
        let Some(mut seized) = Seized::new(task, Sleep::of(task))? else { return Ok(None) };
        let mut lap = stopwatch.start(task);
        lap.until_stopped(|| {
            seized.interrupt();
            // `settle` meets the same error.
            let _ = seized.tracee.wait(deadline);
        });
        Ok(seized.settle(target, deadline)?.map(|registers| Held {
            tracee: seized.tracee,
            registers,
            lap,
        }))
    }
}
