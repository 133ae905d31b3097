//! What the program defines for XRay's runtime to find.

use std::ffi::{CStr, c_char};

use crate::arch::shims::weak_symbol;
use crate::environment::list::text;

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
