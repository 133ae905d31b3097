//! Stands in front of `mprotect`, by which XRay's own runtime begins to patch.

use std::ffi::{c_int, c_void};

use super::next::Next;
use crate::sources::sleds::handover;

static MPROTECT: Next<unsafe extern "C" fn(*mut c_void, usize, c_int) -> c_int> =
    Next::new(c"mprotect");

pub fn prepare() {
    MPROTECT.find();
}

/// # Safety
///
/// As for `mprotect`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mprotect(start: *mut c_void, len: usize, protection: c_int) -> c_int {
    const PATCHABLE: c_int = libc::PROT_WRITE | libc::PROT_EXEC;
    if protection & PATCHABLE == PATCHABLE {
        handover::before_patching(start.addr()..start.addr().saturating_add(len));
    }
    // SAFETY: the caller's promise. Allocators and sanitizers get here before any constructor, where
    // no look-up is safe, and a static program has no other definition.
    unsafe {
        match MPROTECT.known() {
            Some(next) => next(start, len, protection),
            None => libc::syscall(libc::SYS_mprotect, start, len, protection) as c_int,
        }
    }
}
