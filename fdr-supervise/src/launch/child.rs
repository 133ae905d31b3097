//! The recorded program as a child process.
//!
//! It is forked before the log is made, since the log's name may hold its id, and waits on a pipe for
//! the log's path. It gets the signal mask and dispositions that `fdr` was given. Signals sent to `fdr`
//! are passed on, and `fdr` ends as the program did.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::{ForkResult, Pid, fork, getpgid};

use super::exec::Exec;
use super::program::{self, Unrunnable};
use super::signals;
use super::witness::Witness;

pub struct Child {
    pid: Pid,
    program: PathBuf,
    /// Gets the log's path.
    go: Option<PipeWriter>,
    /// Ends without a byte if `exec` succeeds.
    failure: PipeReader,
    /// Those that `fdr` has blocked, and takes one by one.
    signals: libc::sigset_t,
    witness: Option<Witness>,
}

/// Runs in the child. Returns only if the program could not be started.
fn wait_and_exec(mut go: PipeReader, exec: Exec<'_>) -> io::Error {
    let mut message = Vec::new();
    if go.read_to_end(&mut message).is_err() || message.pop() != Some(0) {
        return io::Error::other("fdr record ended before it could start it");
    }
    exec.run((!message.is_empty()).then(|| OsStr::from_bytes(&message).as_ref()))
}

impl Child {
    /// Forks the child, which waits for [`start`](Self::start). The caller must have one thread.
    pub fn prepare(
        command: &[OsString],
        library: &Path,
        adopts_orphans: bool,
    ) -> Result<Child, Unrunnable> {
        Child::fork(command, library, adopts_orphans)
            .map_err(|error| Unrunnable(command[0].clone(), error))
    }

    fn fork(command: &[OsString], library: &Path, adopts_orphans: bool) -> io::Result<Child> {
        // First, so that a misspelt name does not replace an old log with an empty one.
        let program = program::find(&command[0])?;
        let (wait, go) = io::pipe()?;
        let (failure, mut failed) = io::pipe()?;
        let signals = signals::set_of(signals::passed_on().chain([libc::SIGCHLD]));
        let mask = signals::block(&signals)?;
        let on_child = signals::set(Signal::SIGCHLD, SigHandler::SigDfl);
        if adopts_orphans {
            nix::sys::prctl::set_child_subreaper(true)?;
        }
        // SAFETY: the process has one thread, so the child may do anything.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            drop((go, failure));
            signals::set(Signal::SIGCHLD, on_child);
            let error = wait_and_exec(wait, Exec { command, program: &program, library, mask });
            // If the parent is gone there is nobody to tell.
            let _ = failed.write(b"!");
            std::process::exit(Unrunnable(command[0].clone(), error).report().into());
        };
        drop((wait, failed));
        let mut go = Some(go);
        // Without one, a signal that a process sends to the group arrives twice.
        let witness = Witness::start(&mut go).ok();
        Ok(Child { pid: child, program, go, failure, signals, witness })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Lets the program start, recording into `log` if there is one. Says whether it did start.
    pub fn start(&mut self, log: Option<&Path>) -> bool {
        let path = log.map_or(&[][..], |log| log.as_os_str().as_bytes());
        let sent =
            self.go.take().is_some_and(|mut go| go.write_all(&[path, b"\0"].concat()).is_ok());
        sent && self.failure.read(&mut [0]).is_ok_and(|bytes| bytes == 0)
    }

    fn pass_on(&self, signal: i32, sender: Option<i32>) {
        let for_group =
            self.witness.as_ref().map_or(sender.is_none(), |witness| witness.got(signal));
        let has_got_it = for_group && getpgid(Some(self.pid)) == getpgid(None);
        if !has_got_it && sender != Some(self.pid.as_raw()) {
            // SAFETY: takes only numbers. If the program has just ended, no matter.
            unsafe { libc::kill(self.pid.as_raw(), signal) };
        }
    }

    /// Collects a child that has ended: the program or an orphan. Nothing if all still run.
    fn reap() -> io::Result<Option<(Pid, ExitStatus)>> {
        let mut status = 0;
        // SAFETY: only writes `status`.
        let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
        Ok((pid != 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status))))
    }

    /// Waits for the program for some time, passing signals on.
    pub fn wait_for(&mut self, time: Duration) -> Result<Option<ExitStatus>> {
        let deadline = Instant::now() + time;
        loop {
            while let Some((pid, status)) = Self::reap().context("cannot wait for the program")? {
                if pid == self.pid {
                    self.witness = None;
                    return Ok(Some(status));
                }
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(None);
            };
            match signals::take(&self.signals, left) {
                None | Some((libc::SIGCHLD, _)) => {}
                Some((signal, sender)) => self.pass_on(signal, sender),
            }
        }
    }

    /// The same until it ends.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.wait_for(Duration::from_secs(3600))? {
                return Ok(status);
            }
        }
    }

    /// Whether every orphan that came to us has ended.
    pub fn has_no_orphans(&self) -> bool {
        loop {
            match Self::reap() {
                Ok(Some(_)) => {}
                Ok(None) => return false,
                Err(_) => return true,
            }
        }
    }

    /// Sleeps, once the program has ended. Says false if a signal asks us to stop waiting.
    pub fn pause(&self, time: Duration) -> bool {
        !matches!(
            signals::take(&self.signals, time),
            Some((libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM, _))
        )
    }
}
