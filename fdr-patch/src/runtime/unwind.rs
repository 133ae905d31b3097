//! Lets the C++ unwinder step out of a trampoline, as `backtrace` in a signal handler and
//! asynchronous cancellation must.
//!
//! Islands belong to no object, so the unwinder finds no table for them. Registering one would make
//! every `throw` in the program take a lock. So we stand in front of its look-up, and answer for an
//! island with the table of the original that it was copied from. `libfdr.a` does without.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use fdr_writer::__internal::Trampolines;
use fdr_writer::__internal::sys::SavedErrno;

/// libgcc's `struct dwarf_eh_bases`.
#[repr(C)]
pub struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

type Finder = unsafe extern "C" fn(usize, *mut Bases) -> *const c_void;

/// One island serves up to 4 GiB of addresses, so few processes have more than two.
static ISLANDS: [OnceLock<Range<usize>>; 32] = [const { OnceLock::new() }; _];

/// Makes a copy of the trampolines known.
pub fn add(island: Range<usize>) {
    ISLANDS.iter().find(|place| place.get().is_none()).inspect(|place| _ = place.set(island));
}

/// The unwinder's own look-up. The constructor finds it, so that a signal handler need not.
pub fn next_finder() -> Option<Finder> {
    // Orders nothing: every thread would store the same address. Dangling stands for none.
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if NEXT.load(Relaxed).is_null() {
        let _errno = SavedErrno::new();
        // SAFETY: `dlsym` reads a C string, and `dlerror` takes nothing.
        let found = unsafe {
            let found = libc::dlsym(libc::RTLD_NEXT, c"_Unwind_Find_FDE".as_ptr());
            if found.is_null() && !libc::dlerror().is_null() {
                std::ptr::dangling_mut()
            } else {
                found
            }
        };
        NEXT.store(found, Relaxed);
    }
    let next = Some(NEXT.load(Relaxed)).filter(|&next| next != std::ptr::dangling_mut())?;
    // SAFETY: the symbol has this type.
    unsafe { std::mem::transmute::<*mut c_void, Option<Finder>>(next) }
}

/// Finds the unwind table entry for an address.
///
/// # Safety
///
/// `bases` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn _Unwind_Find_FDE(address: usize, bases: *mut Bases) -> *const c_void {
    let island = ISLANDS.iter().map_while(OnceLock::get).find(|island| island.contains(&address));
    let shift = island.map_or(0, |island| island.start.wrapping_sub(Trampolines::original()));
    // SAFETY: the caller's promise. The look-up fills in `bases` if it finds an entry.
    unsafe {
        let entry =
            next_finder().map_or(std::ptr::null(), |next| next(address.wrapping_sub(shift), bases));
        if !entry.is_null() {
            (*bases).function = (*bases).function.wrapping_add(shift);
        }
        entry
    }
}
