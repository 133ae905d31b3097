//! A thread's state while another task runs on the same TLS, as the child of `clone` does with
//! `CLONE_VM` and without `CLONE_SETTLS`.
//!
//! Nothing but a system call tells the two apart. So the state is unsealed, which sends every event of
//! both to Rust. There the thread records as before, and the other task's calls are only counted.

use super::thread::{Local, Thread};
use crate::arch;
use crate::sys::sys;

const SHARED: u32 = !Thread::SEALED;
/// The thread asks whether the other task is gone once in this many events.
const CHECK_EVERY: u32 = 1024;

#[repr(C)]
pub struct Sharing {
    owner: Local<u32>,
    /// The other task, or zero while it is being made, and for good once there have been two at once.
    other: Local<u32>,
    countdown: Local<u32>,
}

impl Thread {
    /// The calling thread's state, unless the caller may not use it.
    #[inline]
    pub fn of_caller() -> Option<&'static Thread> {
        match arch::thread_seal() {
            Thread::SEALED => Some(arch::thread()),
            SHARED => Some(arch::thread()).filter(|thread| thread.is_owner_calling()),
            _ => None,
        }
    }

    #[cold]
    fn is_owner_calling(&self) -> bool {
        let caller = sys::tid();
        if caller == 0 || caller != self.sharing.owner.get() {
            return false;
        }
        let countdown = self.sharing.countdown.get();
        self.sharing.countdown.set(countdown.checked_sub(1).unwrap_or(CHECK_EVERY));
        if countdown == 0 && self.other_is_gone() {
            self.seal.set(Thread::SEALED);
        }
        true
    }

    fn other_is_gone(&self) -> bool {
        let other = self.sharing.other.get();
        other != 0 && sys::thread_is_gone(other, other) && sys::thread_is_gone(sys::pid(), other)
    }

    /// In a forked child, which has no other task.
    pub fn stop_sharing(&self) {
        self.seal.set(Thread::SEALED);
    }
}

/// Runs `clone`, which makes a task that shares the calling thread's TLS, and gives its id or less than 1.
pub fn share_tls(clone: impl FnOnce() -> i32) -> i32 {
    let is_alone = |own: &Thread| own.seal.get() == Thread::SEALED || own.other_is_gone();
    let (thread, was_alone) = (arch::thread(), Thread::of_caller().is_some_and(is_alone));
    thread.sharing.other.set(0);
    if was_alone {
        thread.sharing.owner.set(sys::tid());
        thread.seal.set(SHARED);
    }
    let child = clone();
    match u32::try_from(child) {
        Ok(child @ 1..) if was_alone => thread.sharing.other.set(child),
        _ if was_alone => thread.stop_sharing(),
        _ => {}
    }
    child
}
