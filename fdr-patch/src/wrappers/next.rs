//! The definitions that libfdr's wrappers stand in front of.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use fdr_writer::interface::system::{is_foreign_libc, loaded, symbol};

/// The next definition of a function, whose pointer has the type `F`.
pub struct Next<F> {
    name: &'static CStr,
    version: Option<&'static CStr>,
    /// Orders nothing: every thread would store the same address.
    address: AtomicPtr<c_void>,
    function: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    pub const fn new(name: &'static CStr) -> Self {
        let address = AtomicPtr::new(std::ptr::null_mut());
        Next { name, version: None, address, function: PhantomData }
    }

    /// For a function with several versions, of which `dlsym` gives the oldest before glibc 2.36.
    pub const fn in_version(name: &'static CStr, version: &'static CStr) -> Self {
        Next { version: Some(version), ..Next::new(name) }
    }

    /// The function, if it has been looked up and there is one. Signal-safe.
    pub fn known(&self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        let address = self.address.load(Relaxed);
        // SAFETY: `F` is a pointer to an `unsafe` function, whose caller answers for its type.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The function, unless the program is static. Signal-safe once it has been found.
    pub fn find(&self) -> Option<F> {
        if self.known().is_none() {
            self.address.store(self.look_up(), Relaxed);
        }
        self.known()
    }

    fn look_up(&self) -> *mut c_void {
        let any = symbol(libc::RTLD_NEXT, self.name);
        let (Some(version), false) = (self.version, is_foreign_libc()) else { return any };
        // SAFETY: reads two C strings.
        let glibcs = unsafe { libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), version.as_ptr()) };
        // Another library that stands in front of glibc, such as a sanitizer's, has no versions.
        let is_in_glibc = || {
            loaded::containing(glibcs.addr())
                .is_some_and(|glibc| glibc.segment(any.addr()..any.addr()).is_some())
        };
        if !glibcs.is_null() && is_in_glibc() { glibcs } else { any }
    }
}
