//! Stands in front of `clone`, whose child can run beside its parent on the same TLS.

use std::ffi::{c_int, c_void};

use fdr_writer::interface::events::share_tls;

use super::next::Next;

type Pointer = *mut c_void;
type Clone =
    unsafe extern "C" fn(Pointer, Pointer, c_int, Pointer, Pointer, Pointer, Pointer) -> c_int;

static CLONE: Next<Clone> = Next::new(c"clone");

pub fn prepare() {
    CLONE.find();
}

unsafe extern "C" {
    /// glibc's other name for it, which a static program needs.
    fn __clone(
        _: Pointer,
        _: Pointer,
        _: c_int,
        _: Pointer,
        _: Pointer,
        _: Pointer,
        _: Pointer,
    ) -> c_int;
}

/// Wraps `clone`. Its last three arguments are optional, and are passed on whatever they hold.
///
/// # Safety
///
/// As for `clone`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clone(
    function: Pointer,
    stack: Pointer,
    flags: c_int,
    argument: Pointer,
    parent_id: Pointer,
    tls: Pointer,
    child_id: Pointer,
) -> c_int {
    let next = CLONE.find().unwrap_or(__clone);
    // SAFETY: the caller's promise.
    let clone = || unsafe { next(function, stack, flags, argument, parent_id, tls, child_id) };
    // With `CLONE_VFORK` the parent waits, and the child may as well be that thread.
    let shares_tls =
        flags & (libc::CLONE_VM | libc::CLONE_SETTLS | libc::CLONE_VFORK) == libc::CLONE_VM;
    if shares_tls { share_tls(clone) } else { clone() }
}
