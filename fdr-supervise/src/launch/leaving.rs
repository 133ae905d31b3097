//! How `fdr record` ends: as the program did, and with a process in the background if there is work left.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, fork};

use super::signals;

/// Points every descriptor that we inherited at /dev/null.
fn drop_inherited_descriptors() {
    let mut numbers: Vec<RawFd> = vec![0, 1, 2];
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        numbers.extend(entry.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok()));
    }
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for number in numbers {
        // SAFETY: what we inherited has no FD_CLOEXEC and no owner in this program; what we opened has both.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), number);
            }
        }
    }
}

/// Runs `work` in a background process that holds none of our descriptors but the log's.
/// The caller must have one thread.
pub fn in_background(work: impl FnOnce()) {
    // SAFETY: the process has one thread, so the child may do anything. If there can be no child,
    // the log stays live, which is as readable.
    if let Ok(ForkResult::Child) = unsafe { fork() } {
        // Each of these only makes us less of a burden: to a terminal, a mount, or a pipe's reader.
        let _ = nix::unistd::setsid();
        let _ = std::env::set_current_dir("/");
        let _ = SigSet::empty().thread_set_mask();
        drop_inherited_descriptors();
        work();
        std::process::exit(0);
    }
}

fn die_by(signal: i32) {
    // Our core must not replace the program's.
    if nix::sys::prctl::set_dumpable(false).is_ok() {
        // SAFETY: installs no function, and the set is initialized.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::pthread_sigmask(
                libc::SIG_UNBLOCK,
                &signals::set_of([signal]),
                std::ptr::null_mut(),
            );
            libc::raise(signal);
        }
    }
}

/// Ends as the program did: by the same signal, or with the same status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    die_by(number);
    // If we outlive that, a shell's status serves.
    ExitCode::from((128 + number) as u8)
}
