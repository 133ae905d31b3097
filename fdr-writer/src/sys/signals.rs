//! Keeps signals away from the recorder, and the recorder's signals away from the program.

use std::io;

use rustix::thread::Timespec;

use super::call::raw;

/// The size of the kernel's set of signals.
const SET_LEN: usize = 8;

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// These would kill the process if they were blocked.
const FAULTS: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGSYS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP);

/// By this signal glibc's `setuid` reaches every thread, and waits for each with a lock that
/// `pthread_create` needs. Its handler runs none of the program's code.
const SET_ID: u64 = if cfg!(target_env = "gnu") { bit(33) } else { 0 };

/// Changes the calling thread's mask, and gives the old one.
fn change_mask(how: i32, set: u64) -> io::Result<u64> {
    let mut before = 0_u64;
    let arguments = [how as usize, &raw const set as usize, &raw mut before as usize, SET_LEN];
    // SAFETY: the kernel reads one set and writes the other.
    unsafe { raw(libc::SYS_rt_sigprocmask, arguments) }?;
    Ok(before)
}

/// Keeps signals from the calling thread until dropped.
pub struct SignalsBlocked {
    before: Option<u64>,
}

impl SignalsBlocked {
    /// Blocks all but the signals of faults, and the C library's own.
    pub fn all() -> Self {
        Self::these(!(FAULTS | SET_ID))
    }

    fn these(set: u64) -> Self {
        SignalsBlocked { before: change_mask(libc::SIG_BLOCK, set).ok() }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Some(before) = self.before {
            // The same call has just worked.
            let _ = change_mask(libc::SIG_SETMASK, before);
        }
    }
}

fn alternate_stack() -> io::Result<libc::stack_t> {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the kernel only writes `stack`.
    unsafe { raw(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) }?;
    Ok(stack)
}

/// Whether the calling thread may be on its alternate signal stack.
pub fn on_alternate_stack() -> bool {
    alternate_stack().map_or(true, |stack| stack.ss_flags & libc::SS_ONSTACK != 0)
}

/// Whether it is, with less than `needed` bytes of that left.
pub fn lacks_stack(needed: usize) -> bool {
    alternate_stack().is_ok_and(|stack| {
        let left = (&raw const stack).addr().wrapping_sub(stack.ss_sp.addr());
        stack.ss_flags & libc::SS_ONSTACK != 0 && left < needed
    })
}

/// Takes a blocked signal, if it is pending.
fn discard(signal: i32) {
    let (set, now) = (bit(signal), Timespec::default());
    let arguments = [&raw const set as usize, 0, &raw const now as usize, SET_LEN];
    // SAFETY: the kernel only reads.
    let _ = unsafe { raw(libc::SYS_rt_sigtimedwait, arguments) };
}

/// Runs I/O so that a closed pipe or the limit on file size is an error, and no signal.
pub fn without_io_signals<T>(io: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let _blocked = SignalsBlocked::these(bit(libc::SIGPIPE) | bit(libc::SIGXFSZ));
    let result = io();
    match result.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::EPIPE) => discard(libc::SIGPIPE),
        Some(libc::EFBIG) => discard(libc::SIGXFSZ),
        _ => {}
    }
    result
}
