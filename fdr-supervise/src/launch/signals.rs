//! Signals by number, since `nix` does not know the real-time ones.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

/// The signals that `fdr` takes and passes on. Those of job control act on it as on the program.
pub fn passed_on() -> impl Iterator<Item = i32> {
    use libc::*;
    let classic = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGABRT, SIGURG,
        SIGIO, SIGPWR, SIGPROF, SIGVTALRM, SIGXCPU,
    ];
    classic.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

/// Ignores a signal or gives it its default, and says what it had.
pub fn set(which: Signal, to: SigHandler) -> SigHandler {
    // SAFETY: no caller installs a function. This fails only for signals that cannot be caught.
    unsafe { signal(which, to) }.unwrap_or(SigHandler::SigDfl)
}

pub fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` only writes to it.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Blocks these signals, and gives the mask that there was. `nix` overlooks a refusal.
pub fn block(signals: &libc::sigset_t) -> io::Result<SigSet> {
    let mut before = set_of([]);
    // SAFETY: the call reads one set and writes the other, which is initialized either way.
    unsafe {
        match libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut before) {
            0 => Ok(SigSet::from_sigset_t_unchecked(before)),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// Takes one of these blocked signals. Gives its number, and its sender if that was a process.
pub fn take(signals: &libc::sigset_t, timeout: Duration) -> Option<(i32, Option<i32>)> {
    let timeout = nix::sys::time::TimeSpec::from_duration(timeout);
    // SAFETY: zeros are a valid `siginfo_t`, which is all that the call writes. A signal that a
    // process sent has the sender's id.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let signal = libc::sigtimedwait(signals, &mut info, timeout.as_ref());
        (signal > 0).then(|| (signal, (info.si_code <= 0).then(|| info.si_pid())))
    }
}
