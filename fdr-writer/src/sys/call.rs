//! The two ways to make a system call. The C library's own would set `errno`, might cancel the thread,
//! and may have been replaced by instrumented code.

use std::io;

use rustix::io::Errno;

use super::c_library::{CancellationDisabled, ProgramState};
use crate::arch;

/// Any crate of a program can make rustix go through the C library, whose error numbers are wider.
const IS_THROUGH_LIBC: bool = size_of::<Errno>() == size_of::<libc::c_int>();

/// Makes a call by rustix, again if a signal interrupts it.
#[inline]
pub fn call<T>(call: impl FnMut() -> rustix::io::Result<T>) -> io::Result<T> {
    let _guards = IS_THROUGH_LIBC.then(|| (CancellationDisabled::new(), ProgramState::save()));
    Ok(rustix::io::retry_on_intr(call)?)
}

/// The same, with up to six arguments, where rustix will not do: it lacks the call, allocates for it, or
/// takes it never to fail, which under a seccomp filter any call may.
///
/// # Safety
///
/// As for the call itself.
#[inline]
pub unsafe fn raw<const N: usize>(
    number: libc::c_long,
    arguments: [usize; N],
) -> io::Result<usize> {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    loop {
        // SAFETY: the caller's promise.
        match unsafe { arch::syscall(number, arguments) } {
            result if result == -libc::EINTR as isize => {}
            result @ -4095..0 => return Err(io::Error::from_raw_os_error(-result as i32)),
            result => return Ok(result as usize),
        }
    }
}
