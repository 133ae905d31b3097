//! Stands in front of `dlclose`, which does not care who calls it, to learn what it unloads.

use std::ffi::{c_int, c_void};

use fdr_writer::interface::sources;
use fdr_writer::interface::system::is_foreign_libc;

use super::next::Next;
use super::unwinder;

static DLCLOSE: Next<unsafe extern "C" fn(*mut c_void) -> c_int> = Next::new(c"dlclose");

pub fn prepare() {
    DLCLOSE.find();
}

/// # Safety
///
/// As for `dlclose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // A static program has no next one, and a library may always stay loaded.
    let Some(next) = DLCLOSE.find() else { return 0 };
    // SAFETY: the caller's promise.
    let close = || unsafe { next(handle) };
    if is_foreign_libc() {
        return close();
    }
    unwinder::forget_next();
    let result = sources::unloading(close);
    unwinder::forget_next();
    unwinder::find_next();
    result
}
