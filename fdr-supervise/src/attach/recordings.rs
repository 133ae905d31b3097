//! Finds out which processes record into a log, and releases them.
//!
//! It goes by who has the log mapped, as the kernel says. What the log itself says of processes is the
//! program's to change, and could send us anywhere.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use fdr_core::attach::Order;
use fdr_writer::interface::live_log::{Glimpse, Log};
use zerocopy::FromZeros;

use super::agent::PATIENCE;
use super::errand::{Purpose, Sender};
use super::target::Target;
use super::{pause, refusals};
use crate::process::{Mapping, Memory, Process};

/// How long an `fdr attach` that has just been killed may take to notice.
const TO_NOTICE: Duration = Duration::from_millis(500);
/// Generations of children that are chased, while the processes fork on.
const MOST_ROUNDS: usize = 32;
const NAP: Duration = Duration::from_millis(5);

/// A log, by the device and the inode that `maps` shows for it.
#[derive(Clone, PartialEq)]
pub struct LogFile((String, u64));

/// The live logs that a process has mapped.
fn logs_of(process: Process) -> Result<Vec<(LogFile, Glimpse)>> {
    let task = process.living_thread().context("it has ended")?;
    let memory = Memory::open(task).map_err(|error| refusals::explain(task, error))?;
    // Reading a device's memory can have effects.
    let is_device = |one: &Mapping| {
        one.path.starts_with("/dev")
            && !["/dev/shm", "/dev/zero"].iter().any(|own| one.path.starts_with(own))
    };
    let shared =
        task.maps()?.into_iter().filter(|one| one.is_shared && one.offset == 0 && !is_device(one));
    let glimpse = |one: Mapping| {
        Some((LogFile(one.file), Glimpse::of(&memory.read(one.addresses.start).ok()?)?))
    };
    Ok(shared.filter_map(glimpse).collect())
}

impl LogFile {
    /// That of a log which this process has mapped.
    pub fn of(log: &Log) -> Result<LogFile> {
        Ok(LogFile(Mapping::of(log).context("the log is not mapped")?.file))
    }

    fn is_mapped_by(&self, process: Process) -> bool {
        let maps = process.living_thread().and_then(|task| task.maps().ok()).unwrap_or_default();
        maps.iter().any(|one| one.file == self.0)
    }

    /// The other processes that have it mapped and have started `since` or later, each with whether it has libfdr.
    fn users(&self, since: u64) -> impl Iterator<Item = (Process, bool)> {
        let is_user = move |other: &Process| {
            other.started >= since && other.pid != std::process::id() && self.is_mapped_by(*other)
        };
        Process::all()
            .into_iter()
            .filter(is_user)
            .filter_map(|other| Some((other, Target::of(other).ok()??.entry.is_some())))
    }

    /// Ends the recording of `eldest` and of all that it has forked. Gives those that could not be released.
    pub fn release_all(&self, eldest: Process, sender: &Sender<'_>) -> Vec<(Process, Error)> {
        let mut failures: Vec<(Process, Error)> = Vec::new();
        let mut due = vec![eldest];
        // One that has not been released yet may fork meanwhile.
        for _ in 0..MOST_ROUNDS {
            for process in std::mem::take(&mut due) {
                if !self.is_mapped_by(process) {
                    continue;
                }
                let image = process.image();
                let left = leave(process, sender);
                let has_moved_on = || process.image().is_none_or(|now| Some(now) != image);
                match left {
                    Err(error) if !has_moved_on() => failures.push((process, error)),
                    Ok(()) if self.is_mapped_by(process) => {
                        failures.push((process, anyhow!("it keeps the log mapped")))
                    }
                    _ => {}
                }
            }
            let users = self
                .users(eldest.started)
                .filter(|&(_, has_libfdr)| has_libfdr)
                .map(|(process, _)| process);
            due = users
                .filter(|process| failures.iter().all(|(failed, _)| failed != process))
                .collect();
            if due.is_empty() {
                break;
            }
        }
        failures
            .extend(due.into_iter().map(|process| (process, anyhow!("it was forked too late"))));
        failures
    }

    /// The process that serves it, unless that is gone.
    fn supervisor(&self) -> Option<Process> {
        // That of a forked child is older than the child.
        self.users(0).find(|&(_, has_libfdr)| !has_libfdr).map(|(process, _)| process)
    }

    /// Releases the processes that a supervisor has left behind. Fails if `eldest` goes on recording.
    fn clean_up(&self, eldest: Process, sender: &Sender<'_>) -> Result<()> {
        match self.release_all(eldest, sender).into_iter().find(|&(failed, _)| failed == eldest) {
            Some((_, error)) if self.is_mapped_by(eldest) => {
                Err(error.context("an earlier recording cannot be ended"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_used_by_any(&self, processes: impl IntoIterator<Item = Process>) -> bool {
        processes.into_iter().any(|process| self.is_mapped_by(process))
    }
}

pub fn leave(process: Process, sender: &Sender<'_>) -> Result<()> {
    // Later the program's `fork` and `dlopen` would wait with us.
    let has_hope =
        pause::wait_for_moment(process, None, true, Instant::now() + PATIENCE / 2).is_ok();
    sender.send(
        process,
        Purpose::Leave,
        || false,
        |errand| {
            errand.agent.has_hope = has_hope;
            let left = errand
                .agent
                .order(&errand.target, &Order { kind: Order::LEAVE, ..Order::new_zeroed() });
            match errand.agent.refused_pause.take() {
                Some(why) => left.context(why),
                None => left,
            }
        },
    )
}

/// Ends a recording that has begun since the way was cleared, by the agent of a supervisor that was killed.
pub fn end_abandoned(process: Process, sender: &Sender<'_>) -> Result<()> {
    let logs = logs_of(process)?;
    if logs.iter().any(|(log, glimpse)| glimpse.is_attached && log.supervisor().is_none()) {
        leave(process, sender)?;
    }
    Ok(())
}

/// Keeps another `fdr attach` from starting on a process. Anyone can take the lock, so it is only waited for.
pub struct Turn {
    _directory: File,
}

/// Refuses a process that is recording, and releases one that an earlier `fdr attach` has left so.
pub fn clear_the_way(
    process: Process,
    sender: &Sender<'_>,
    is_called_off: fn() -> bool,
) -> Result<Turn> {
    let began = Instant::now();
    let pid = process.pid;
    let directory = File::open(format!("/proc/{pid}"))?;
    loop {
        ensure!(!is_called_off(), "fdr was interrupted");
        let has_turn = directory.try_lock().is_ok() || began.elapsed() > PATIENCE;
        let logs = logs_of(process)?;
        match logs.iter().find(|(_, glimpse)| glimpse.is_attached || !glimpse.is_closed) {
            None if has_turn => return Ok(Turn { _directory: directory }),
            None => {}
            Some((_, Glimpse { is_attached: false, .. })) => {
                bail!("it is already recording; `fdr snapshot {pid} -o FILE` saves what it has")
            }
            Some((log, glimpse)) => match log.supervisor() {
                Some(Process { pid: other, .. }) => ensure!(
                    began.elapsed() < if glimpse.is_leaving { PATIENCE } else { TO_NOTICE },
                    "it is already recording, for process {other}; `fdr snapshot {pid} -o FILE` saves what it has"
                ),
                None if has_turn => log.clean_up(process, sender)?,
                None => {}
            },
        }
        std::thread::sleep(NAP);
    }
}
