//! Tells a signal that was sent to `fdr record` alone from one sent to its whole process group.
//!
//! The first must be passed on to the program. The second has reached the program already, and many
//! servers take a second SIGTERM as "stop at once". The kernel does not say which it was, so an idle
//! process in the same group is asked whether it got the signal too.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::unistd::{ForkResult, Pid, fork};

use super::signals::{set_of, take};

/// A service manager signals a unit's processes one after another.
const PATIENCE: Duration = Duration::from_millis(10);

/// The idle process. It ends when this is dropped.
pub struct Witness(UnixStream, Pid);

impl Witness {
    /// The caller must have one thread, and the signals blocked. The witness drops `unwanted`.
    pub fn start<T>(unwanted: &mut Option<T>) -> io::Result<Witness> {
        let (ours, mut theirs) = UnixStream::pair()?;
        // SAFETY: the process has one thread, so the child may do anything.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            drop((ours, unwanted.take()));
            // So that `pkill fdr` is a signal to `fdr` alone.
            let _ = nix::sys::prctl::set_name(c"witness");
            let mut signal = [0];
            while theirs.read_exact(&mut signal).is_ok() {
                let got = take(&set_of([signal[0].into()]), PATIENCE).is_some();
                // If `fdr` is gone, the next read says so.
                let _ = theirs.write_all(&[got.into()]);
            }
            std::process::exit(0);
        };
        ours.set_read_timeout(Some(100 * PATIENCE))?;
        Ok(Witness(ours, child))
    }

    /// Whether the whole group got this signal.
    pub fn got(&self, signal: i32) -> bool {
        let mut answer = [0];
        let has_asked = (&self.0).write_all(&[signal as u8]).is_ok();
        has_asked && (&self.0).read_exact(&mut answer).is_ok() && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // If someone has killed it, it has been collected already.
        let _ = self.0.shutdown(std::net::Shutdown::Both);
        let _ = nix::sys::wait::waitpid(self.1, None);
    }
}
