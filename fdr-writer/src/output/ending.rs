//! The end of a recording: whoever is last closes the log.
//!
//! Each process that records holds a shared `flock` on the log's file, so the kernel says when all are
//! gone, however they ended.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::FlockOperation;

use super::kind::Output;
use crate::error::Error;
use crate::log::Log;
use crate::sys::{self, wait};

/// Whether the caller is alone with a log, which it has open apart from any session of its own.
/// If so, it now holds the log's lock, and no process can join.
pub fn is_last(log: &Log) -> bool {
    let lock = |operation| log.backing.open().and_then(|file| file.flock(operation)).is_ok();
    if !lock(FlockOperation::NonBlockingLockExclusive) {
        // A reader that tests the lock holds it for an instant.
        wait::sleep(Duration::from_micros(200));
        if !lock(FlockOperation::NonBlockingLockExclusive) {
            return false;
        }
    }
    // Between its `exec` and its joining again, a process holds no lock.
    let is_alone = log.seats().living_processes().all(|pid| pid == sys::pid());
    if is_alone {
        // The lock orders this with the check in `inherit::join`.
        log.control().closed.store(1, Relaxed);
    } else {
        lock(FlockOperation::NonBlockingLockShared);
    }
    is_alone
}

/// Writes a log for the last time, and removes its live file unless that is the output.
pub fn finish(log: &Log, output: Option<&dyn Output>) -> Result<(), Error> {
    if let Some(output) = output {
        output.finish(log)?;
    }
    if !output.is_some_and(Output::is_continuous)
        && let Some(live_file) = log.backing.live_file()
    {
        // If it stays, it is a second copy of the log.
        let _ = std::fs::remove_file(live_file);
    }
    Ok(())
}
