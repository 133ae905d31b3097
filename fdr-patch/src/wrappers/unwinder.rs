//! Stands in front of the C++ unwinder's look-up, so that it can step out of a trampoline or a stub, as
//! `backtrace` in a signal handler and asynchronous cancellation must.
//!
//! Those belong to no object, so the unwinder finds no table for them. Registering one would make
//! every `throw` in the program take a lock. So we answer with the table of the original that the code was
//! copied from. `libfdr.a` does without.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::exports;
use crate::text::unwind;

/// libgcc's `struct dwarf_eh_bases`.
#[repr(C)]
pub struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

type Finder = unsafe extern "C" fn(usize, *mut Bases) -> *const c_void;

/// The unwinder's own look-up, or zero. Orders nothing: every thread would store the same address.
static NEXT: AtomicUsize = AtomicUsize::new(0);

/// Says that the unwinder's library may be unloaded. Gives the address of its look-up, or zero.
pub(super) fn forget_next() -> usize {
    NEXT.swap(0, Relaxed)
}

/// Says that it has stayed.
pub(super) fn restore_next(address: usize) {
    NEXT.store(address, Relaxed);
}

/// Looks for the unwinder's own look-up, if it is not known. That takes the loader's lock on its list, so
/// it is done whenever the list changes, and a `throw` in a forked child finds it done.
///
/// `dlsym` would miss an unwinder that `dlopen` has loaded, and is not safe in a signal handler.
pub fn find_next() -> Option<Finder> {
    if NEXT.load(Relaxed) == 0 {
        NEXT.store(exports::elsewhere(b"_Unwind_Find_FDE").unwrap_or(0), Relaxed);
    }
    // SAFETY: the symbol has this type.
    unsafe { std::mem::transmute::<usize, Option<Finder>>(NEXT.load(Relaxed)) }
}

/// Finds the unwind table entry for an address.
///
/// # Safety
///
/// `bases` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn _Unwind_Find_FDE(address: usize, bases: *mut Bases) -> *const c_void {
    let original = unwind::original_of(address).unwrap_or(address);
    // SAFETY: the caller's promise. The look-up fills in `bases` if it finds an entry.
    unsafe {
        let entry = find_next().map_or(std::ptr::null(), |next| next(original, bases));
        if !entry.is_null() {
            (*bases).function = (*bases).function.wrapping_add(address.wrapping_sub(original));
        }
        entry
    }
}
