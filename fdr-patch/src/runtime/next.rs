//! The definitions that libfdr's wrappers stand in front of.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use fdr_writer::__internal::sys;

/// The next definition of a function, whose pointer has the type `F`.
pub struct Next<F> {
    name: &'static CStr,
    /// Orders nothing: every thread would store the same address.
    address: AtomicPtr<c_void>,
    function: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    pub const fn new(name: &'static CStr) -> Self {
        Next { name, address: AtomicPtr::new(std::ptr::null_mut()), function: PhantomData }
    }

    /// The function, if it has been looked up and there is one. Signal-safe.
    pub fn known(&self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        let address = self.address.load(Relaxed);
        // SAFETY: `F` is a pointer to an `unsafe` function, whose caller answers for its type.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The function, unless the program is static. Signal-safe once it has been found, which is why the
    /// constructor asks for those that a signal handler or the child of a `vfork` may call.
    pub fn find(&self) -> Option<F> {
        if self.known().is_none() {
            self.address.store(sys::symbol(libc::RTLD_NEXT, self.name), Relaxed);
        }
        self.known()
    }
}
