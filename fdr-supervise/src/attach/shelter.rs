//! Does the work in a child with a session of its own, which no signal of the terminal reaches. If the user's
//! process is interrupted or killed, the child finishes its step and leaves the program as it was.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setsid};

use super::tracee::wait_for_signal;

fn endings() -> SigSet {
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM])
}

/// Sleeps, unless the user wants the recording to end. Says whether so.
pub fn ends_within(timeout: Duration) -> bool {
    let taken = wait_for_signal(endings(), timeout);
    // It stays pending for whoever asks next.
    taken.is_some_and(|taken| kill(getpid(), taken).is_ok())
}

pub fn is_ending() -> bool {
    ends_within(Duration::ZERO)
}

fn wait_for(child: Pid) -> Result<ExitCode> {
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, status) => return Ok((status as u8).into()),
            WaitStatus::Signaled(_, signal, _) => {
                bail!("its supervisor has got {signal}; the next `fdr attach` cleans up after it")
            }
            _ => {}
        }
        if (endings() | Signal::SIGCHLD).wait()? != Signal::SIGCHLD {
            kill(child, Signal::SIGTERM)?;
        }
    }
}

/// Returns in both processes, in the first once the other has ended. The caller must have one thread.
pub fn run(work: impl FnOnce() -> Result<ExitCode>) -> Result<ExitCode> {
    (endings() | Signal::SIGCHLD).thread_block()?;
    // SAFETY: no handler is set. If the signal were ignored, no stop of a thread would raise it.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let parent = getpid();
    // SAFETY: the caller's promise.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return wait_for(child);
    }
    setsid()?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() != parent {
        return Ok(ExitCode::FAILURE);
    }
    work()
}
