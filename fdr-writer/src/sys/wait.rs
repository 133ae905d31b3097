//! Waiting for time and for other threads. A wait that the kernel refuses is a short one.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};
use rustix::thread::{MembarrierCommand, NanosleepRelativeResult, Timespec};

use super::call::{call, raw};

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

/// Has the calling thread run as soon as its timeouts end, as far as the kernel allows that without privilege.
pub fn be_punctual() {
    /// The shortest time slice. From Linux 6.12 on, a thread with a shorter one takes the core when it wakes.
    const SLICE_NANOS: u64 = 100_000;

    let _ = call(|| rustix::thread::set_current_timer_slack(std::num::NonZero::new(1)));
    // A filter may kill for the rest, as systemd's `~@resources` does.
    // SAFETY: takes only a number.
    if !matches!(unsafe { raw(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) }, Ok(0)) {
        return;
    }
    // SAFETY: zeros are a valid value, and the kernel reads and writes no more than its size.
    unsafe {
        let mut policy: libc::sched_attr = std::mem::zeroed();
        let is_known =
            raw(libc::SYS_sched_getattr, [0, &raw mut policy as usize, size_of_val(&policy)])
                .is_ok();
        if is_known && policy.sched_policy == libc::SCHED_OTHER as u32 {
            policy.sched_runtime = SLICE_NANOS;
            let _ = raw(libc::SYS_sched_setattr, [0, &raw const policy as usize]);
        }
    }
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
