//! A thread's state while another task runs on the same TLS, as the child of `clone` does with
//! `CLONE_VM` and without `CLONE_SETTLS`.
//!
//! Nothing but a system call tells the two apart. So the state is unsealed, which sends every event of
//! both to Rust. There the thread records as before, and the other task's calls are only counted.

use crate::append::state::{AppendState, Local};
use crate::sys;

/// The seal of a state that is shared.
pub const SHARED: u32 = !AppendState::SEALED;
/// The thread asks whether the other task is gone once in this many events.
const CHECK_EVERY: u32 = 1024;

#[repr(C)]
pub struct Sharing {
    owner: Local<u32>,
    /// The other task, or zero while it is being made, and for good once there have been two at once.
    other: Local<u32>,
    countdown: Local<u32>,
}

impl Sharing {
    /// Whether the caller is the thread itself. Seals its state again once it is alone.
    #[cold]
    pub fn is_owner_calling(&self, state: &AppendState) -> bool {
        let caller = sys::tid();
        if caller == 0 || caller != self.owner.get() {
            return false;
        }
        let countdown = self.countdown.get();
        self.countdown.set(countdown.checked_sub(1).unwrap_or(CHECK_EVERY));
        if countdown == 0 && self.other_is_gone() {
            state.seal.set(AppendState::SEALED);
        }
        true
    }

    fn other_is_gone(&self) -> bool {
        let other = self.other.get();
        other != 0 && sys::thread_is_gone(other, other) && sys::thread_is_gone(sys::pid(), other)
    }

    /// Runs `clone`, which makes such a task, and gives its id or less than 1.
    pub fn begin(&self, state: &AppendState, clone: impl FnOnce() -> i32) -> i32 {
        let was_alone = match state.seal.get() {
            AppendState::SEALED => true,
            SHARED => self.is_owner_calling(state) && self.other_is_gone(),
            _ => false,
        };
        self.other.set(0);
        if !was_alone {
            return clone();
        }
        self.owner.set(sys::tid());
        state.seal.set(SHARED);
        let child = clone();
        if child > 0 {
            self.other.set(child as u32);
        } else {
            state.seal.set(AppendState::SEALED);
        }
        child
    }
}
