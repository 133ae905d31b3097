//! Finds the copy of this crate that runs the recorder. See [`abi`](crate::abi).

#[cfg(recorder)]
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::abi::Runtime;

/// The host's functions, or nothing on a target without a recorder.
#[cfg(not(recorder))]
pub fn get() -> Option<&'static Runtime> {
    None
}

/// The host's functions. Only the first call, which a constructor makes, looks them up; later calls
/// are signal-safe.
#[cfg(recorder)]
#[inline]
pub fn get() -> Option<&'static Runtime> {
    // Orders nothing: it points at a constant, and every thread would store the same value.
    static HOST: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
    if HOST.load(Relaxed).is_null() {
        HOST.store(find().cast_mut(), Relaxed);
    }
    // SAFETY: the pointer is to a static of this object, or of one that is never unloaded.
    unsafe { HOST.load(Relaxed).as_ref() }
}

#[cfg(recorder)]
#[cold]
fn find() -> *const Runtime {
    crate::sys::clock::bind();
    crate::sys::worker::prepare();
    crate::sys::sys::stderr_is_unchanged();
    // SAFETY: only libfdr defines this symbol, as a reference to its `Runtime`.
    let exported = unsafe {
        crate::sys::sys::symbol(libc::RTLD_DEFAULT, c"fdr_runtime_v1").cast::<&Runtime>().as_ref()
    };
    exported.copied().or_else(offered_elsewhere).unwrap_or(&crate::session::RUNTIME)
}

/// This copy's functions, once it has started the recording that the environment asks for. The
/// loader's lock, under which that happens and other copies look, orders it.
#[cfg(recorder)]
static OFFERED: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

// A Rust library exports no symbol of ours, so a note leads other copies to it: its contents are the
// distance from there.
#[cfg(recorder)]
std::arch::global_asm!(
    ".pushsection .note.fdr, \"a\", %note",
    ".balign 4",
    ".long 4, 4, 1",
    ".asciz \"fdr\"",
    ".long {offered} - .",
    ".popsection",
    ".hidden {offered}",
    offered = sym OFFERED,
);

/// Makes this copy the host of the libraries that are loaded from now on. It must stay loaded.
#[cfg(recorder)]
pub fn offer() {
    OFFERED.store((&raw const crate::session::RUNTIME).cast_mut(), Relaxed);
}

#[cfg(recorder)]
fn offered_elsewhere() -> Option<&'static Runtime> {
    use std::ops::ControlFlow;

    let offered = |note: &[u8]| {
        let distance = i32::from_le_bytes(*note.first_chunk()?);
        let address = (note.as_ptr() as usize).wrapping_add_signed(distance as isize);
        // SAFETY: the note leads to that object's `OFFERED`, and an object that has set it stays loaded.
        unsafe { (*(address as *const AtomicPtr<Runtime>)).load(Relaxed).as_ref() }
    };
    crate::sys::loaded::visit(|object| {
        object
            .note(c"fdr", 1)
            .and_then(offered)
            .map_or(ControlFlow::Continue(()), ControlFlow::Break)
    })
}

/// Whether this copy runs the recorder.
#[cfg(recorder)]
pub fn is_host() -> bool {
    get().is_some_and(|runtime| std::ptr::eq(runtime, &crate::session::RUNTIME))
}
