//! What the kernel says of this process and its threads. Where a sandbox refuses, each has a safe answer.

use super::call::raw;

/// The process id, or zero.
pub fn pid() -> u32 {
    // SAFETY: takes nothing.
    unsafe { raw(libc::SYS_getpid, []) }.unwrap_or(0) as u32
}

/// The thread id, or zero.
pub fn tid() -> u32 {
    // SAFETY: takes nothing.
    unsafe { raw(libc::SYS_gettid, []) }.unwrap_or(0) as u32
}

/// The system's name for the calling thread, padded with zeros.
pub fn thread_name() -> [u8; 32] {
    let mut name = [0; 32];
    let arguments = [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize];
    // SAFETY: the kernel writes 16 bytes. If it refuses, the name stays empty.
    let _ = unsafe { raw(libc::SYS_prctl, arguments) };
    name
}

/// Whether the kernel says for certain that this thread is gone.
pub fn thread_is_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never sent.
    let result = unsafe { raw(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) };
    result.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// A resource limit's soft value.
pub fn limit(resource: u32) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the kernel writes two words. If it refuses, there is no limit that we can know.
    let _ = unsafe { raw(libc::SYS_getrlimit, [resource as usize, limits.as_mut_ptr() as usize]) };
    limits[0]
}
