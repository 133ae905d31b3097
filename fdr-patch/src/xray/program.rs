//! What the program defines for XRay's runtime to find.

use std::ffi::{CStr, c_char};

use crate::arch::shims::weak_symbol;

/// Whether `fdr cc --xray` linked the executable.
pub fn is_linked() -> bool {
    weak_symbol!("fdr_xray_linked") != 0
}

/// What its `__xray_default_options` gives.
pub fn default_options() -> Option<&'static CStr> {
    type Defaults = Option<unsafe extern "C" fn() -> *const c_char>;
    let address = weak_symbol!("__xray_default_options");
    // SAFETY: a function of this name has this type, and gives null or a C string.
    unsafe { text(std::mem::transmute::<usize, Defaults>(address)?()) }
}

/// # Safety
///
/// `text` must be null or a C string that lives for `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}
