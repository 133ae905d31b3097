//! Stands in front of `dlclose`, which does not care who calls it, to learn what it unloads.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use fdr_writer::interface::sources;
use fdr_writer::interface::system::{ProgramState, is_foreign_libc};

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
    if is_foreign_libc() || handle.is_null() {
        return close();
    }
    // SAFETY: a handle is the address of a `link_map`, whose third word is that of its dynamic section.
    let inside = unsafe { handle.cast::<usize>().add(2).read() };
    let finder = unwinder::forget_next();
    let mut result = 0;
    // Most calls unload nothing. Those must not take the loader's lock on its list, which the caller may
    // hold, and which a forked child may find locked for good.
    sources::unloading(|| {
        result = close();
        !is_loaded(inside)
    });
    unwinder::forget_next();
    if is_loaded(finder) {
        unwinder::restore_next(finder);
    } else if finder != 0 {
        unwinder::find_next();
    }
    result
}

fn is_loaded(address: usize) -> bool {
    let _state = ProgramState::save();
    let mut found = MaybeUninit::uninit();
    // SAFETY: the call only writes `found`.
    unsafe { libc::dladdr(address as *const c_void, found.as_mut_ptr()) != 0 }
}
