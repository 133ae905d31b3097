//! Waiting for time and for other threads. A wait that the kernel refuses is a short one.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};
use rustix::thread::{MembarrierCommand, NanosleepRelativeResult, Timespec};

use super::call::call;

fn timespec(duration: Duration) -> Timespec {
    let seconds = duration.as_secs().min(1 << 40);
    Timespec { tv_sec: seconds as _, tv_nsec: duration.subsec_nanos().into() }
}

/// Sleeps.
pub fn sleep(duration: Duration) {
    let mut left = timespec(duration);
    let _ = call(|| match rustix::thread::nanosleep(&left) {
        NanosleepRelativeResult::Interrupted(rest) => {
            left = rest;
            Err(Errno::INTR)
        }
        _ => Ok(()),
    });
}

/// Sleeps until `word`, which other processes may share, is woken or is not `seen`. Every way of
/// returning means "look again".
pub fn for_change(word: &AtomicU32, seen: u32, timeout: Duration) {
    let _ = call(|| futex::wait(word, Flags::empty(), seen, Some(&timespec(timeout))));
}

/// Has the calling thread's timeouts end on time, and not up to 50 µs later, if the kernel allows.
pub fn be_punctual() {
    let _ = call(|| rustix::thread::set_current_timer_slack(std::num::NonZero::new(1)));
}

/// Wakes whoever waits for a change of `word`. If that fails, their timeout serves.
pub fn wake(word: &AtomicU32) {
    let _ = call(|| futex::wake(word, Flags::empty(), i32::MAX as u32));
}

/// Runs a private barrier on every core that runs the process, registering for it if need be. Says
/// whether the kernel has done so.
pub fn barrier(command: MembarrierCommand, register: MembarrierCommand) -> bool {
    let run = |command| call(|| rustix::thread::membarrier(command)).is_ok();
    run(command) || run(register) && run(command)
}

/// Makes the stores of every thread of the process visible to the caller.
pub fn for_stores() {
    if !barrier(MembarrierCommand::PrivateExpedited, MembarrierCommand::RegisterPrivateExpedited) {
        // No core holds a store back for this long.
        sleep(Duration::from_millis(1));
    }
}
