//! Finds the copy of this crate that runs the recorder. See [`abi`](crate::abi).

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
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

    // Orders nothing: it points at a constant, and every thread would store the same value.
    static HOST: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
    if HOST.load(Relaxed).is_null() {
        HOST.store(find().cast_mut(), Relaxed);
    }
    // SAFETY: the pointer is to a static of this object or of libfdr, which is never unloaded.
    unsafe { HOST.load(Relaxed).as_ref() }
}

#[cfg(recorder)]
#[cold]
fn find() -> *const Runtime {
    crate::os::clock::bind();
    crate::os::sys::stderr_is_unchanged();
    // SAFETY: only libfdr defines this symbol, as a reference to its `Runtime`.
    let exported = unsafe { crate::os::sys::symbol(c"fdr_runtime_v1").cast::<&Runtime>().as_ref() };
    exported.copied().unwrap_or(&crate::process::RUNTIME)
}

/// Whether this copy runs the recorder.
#[cfg(recorder)]
pub fn is_host() -> bool {
    get().is_some_and(|runtime| std::ptr::eq(runtime, &crate::process::RUNTIME))
}
