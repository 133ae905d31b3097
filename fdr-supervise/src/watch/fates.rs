//! What becomes of the recorded processes.

use std::collections::{HashSet, VecDeque};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use fdr_core::Ticks;
use fdr_core::buffer::NewBuffer;
use fdr_core::watched::ProcessLife;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::tasks::Tasks;
use crate::process::{Process, Task};

/// The processes that are remembered after their records are gone.
const MOST_FORGOTTEN: usize = 1024;
/// The descriptors that are spent on learning statuses. A process without one may read as merely ended.
const MOST_DESCRIPTORS: usize = 256;

/// One program of one process.
struct Fate {
    life: ProcessLife,
    /// Its id as we know it.
    pid: u32,
    /// When its first buffer began.
    began: Ticks,
    /// Until its status is known, or cannot be.
    handle: Option<(Process, Option<OwnedFd>)>,
    /// For telling an `exec` without the kernel's events.
    image: Option<Vec<u8>>,
}

/// The status of a process that its parent has collected, which Linux keeps since 6.15.
fn collected_status(handle: &OwnedFd) -> Option<i32> {
    const GET_INFO: libc::c_ulong = 0xc040_ff0b;
    const EXIT: u32 = 8;
    // The first version of `pidfd_info`, which starts with a mask and ends with the status.
    let mut info = [0_u32; 16];
    info[0] = EXIT;
    // SAFETY: the request says how many bytes the kernel may write, and `info` has that many.
    let result = unsafe { libc::ioctl(handle.as_raw_fd(), GET_INFO, &raw mut info) };
    (result == 0 && info[0] & EXIT != 0).then_some(info[15] as i32)
}

impl Fate {
    fn is_running(&self) -> bool {
        self.life.state == ProcessLife::RUNNING
    }

    fn end(&mut self, status: ExitStatus) {
        let (state, code) = match status.signal() {
            Some(signal) => (ProcessLife::KILLED, signal),
            None => (ProcessLife::EXITED, status.code().unwrap_or(0)),
        };
        (self.life.state, self.life.code) = (state, code as u8);
    }

    fn look_for_status(&mut self) {
        let Some((process, handle)) = &self.handle else { return };
        // It may take a while from the end of its threads.
        if process.living_thread().is_some() {
            return;
        }
        // The kernel shows zero to whoever may not trace it.
        let of_zombie = Task(process.pid).stat(52).and_then(|status| status.parse().ok());
        let is_shown = of_zombie != Some(0)
            || Task(process.pid)
                .path("stat")
                .metadata()
                .is_ok_and(|file| [0, file.uid()].contains(&rustix::process::geteuid().as_raw()));
        let is_zombie = Process::of(process.pid) == Some(*process);
        let of_zombie = if is_shown && is_zombie { of_zombie } else { None };
        match handle.as_ref().and_then(collected_status).or(of_zombie) {
            Some(status) => self.end(ExitStatus::from_raw(status)),
            None if is_zombie => return,
            None => {}
        }
        self.handle = None;
    }

    /// Asks `/proc`. It keeps the last time at which the program was seen.
    fn look(&mut self, now: Ticks) {
        let process = self
            .handle
            .as_ref()
            .map(|(process, _)| *process)
            .filter(|process| process.living_thread().is_some());
        let Some(process) = process else { return self.life.state = ProcessLife::ENDED };
        let Some(image) = process.image() else { return };
        if *self.image.get_or_insert_with(|| image.clone()) == image {
            self.life.ticks = now.0.into();
        } else {
            self.life.state = ProcessLife::REPLACED;
        }
    }
}

/// In the order in which they were first seen.
#[derive(Default)]
pub struct Fates(VecDeque<Fate>);

impl Fates {
    /// Notes the process of a buffer, which we know as `pid`.
    pub fn add(&mut self, start: &NewBuffer, pid: u32) {
        let ticks = Ticks(start.ticks.get());
        let is_same = |fate: &Fate| {
            (fate.pid, fate.life.program) == (pid, start.program)
                && (fate.is_running() || fate.life.ticks.get() >= ticks.0)
        };
        if self.0.iter().rev().any(is_same) {
            return;
        }
        let descriptors = self.0.iter().filter(|fate| matches!(fate.handle, Some((_, Some(_)))));
        let open = || pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok();
        let handle = if descriptors.count() < MOST_DESCRIPTORS { open() } else { None };
        self.0.push_back(Fate {
            life: ProcessLife {
                ticks: start.ticks,
                pid: start.pid,
                program: start.program,
                ..Default::default()
            },
            pid,
            began: ticks,
            handle: Process::of(pid).map(|process| (process, handle)),
            image: None,
        });
    }

    /// Goes by the kernel's events up to `now`.
    pub fn follow(&mut self, tasks: &Tasks, now: Ticks) {
        let ends = tasks.process_ends();
        for fate in self.0.iter_mut().filter(|fate| fate.is_running()) {
            let (state, ticks) = match (tasks.exec_after(fate.pid, fate.began), ends.get(&fate.pid))
            {
                (Some(exec), _) => (ProcessLife::REPLACED, exec),
                (None, Some(None)) => (ProcessLife::RUNNING, now),
                (None, Some(&Some(end))) => (ProcessLife::ENDED, end),
                (None, None) => (ProcessLife::ENDED, Ticks(fate.life.ticks.get())),
            };
            (fate.life.state, fate.life.ticks) = (state, ticks.0.into());
        }
        self.look_for_statuses();
    }

    /// Goes by `/proc`, where there are no such events.
    pub fn look(&mut self, now: Ticks) {
        for fate in self.0.iter_mut().filter(|fate| fate.is_running()) {
            fate.look(now);
        }
        self.look_for_statuses();
    }

    fn look_for_statuses(&mut self) {
        for fate in &mut self.0 {
            match fate.life.state {
                ProcessLife::RUNNING => {}
                ProcessLife::ENDED => fate.look_for_status(),
                _ => fate.handle = None,
            }
        }
    }

    /// Takes the status of a child of ours.
    pub fn collect(&mut self, pid: u32, status: ExitStatus) {
        let last = self.0.iter_mut().rev().find(|fate| fate.pid == pid);
        if let Some(fate) = last.filter(|fate| fate.life.state != ProcessLife::REPLACED) {
            fate.end(status);
        }
    }

    /// Says that those that still run were recorded until this time, and what has become of them then.
    pub fn close(&mut self, state: u8, until: Ticks) {
        for fate in self.0.iter_mut().filter(|fate| fate.is_running()) {
            (fate.life.state, fate.life.ticks) = (state, fate.life.ticks.get().min(until.0).into());
        }
    }

    /// Forgets the oldest that have ended and are not among these, by their own ids and their programs.
    pub fn keep(&mut self, recorded: &HashSet<(u32, u32)>) {
        let mut excess = self.0.len().saturating_sub(recorded.len() + MOST_FORGOTTEN);
        self.0.retain(|fate| {
            let is_needed = fate.is_running()
                || recorded.contains(&(fate.life.pid.get(), fate.life.program.get()));
            let goes = excess > 0 && !is_needed;
            excess -= usize::from(goes);
            !goes
        });
    }

    pub fn lives(&self) -> Vec<ProcessLife> {
        self.0.iter().map(|fate| fate.life).collect()
    }
}
