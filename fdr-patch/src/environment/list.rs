//! An environment as C has it.

use std::ffi::{CStr, c_char};

pub type List = *const *const c_char;

unsafe extern "C" {
    pub static mut environ: *mut *const c_char;
}

/// # Safety
///
/// `text` must be null or a C string that lives for `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// The entries of an environment.
///
/// # Safety
///
/// `list` must be null, or a list of C strings that ends in null and lives for `'a`.
pub unsafe fn entries<'a>(list: List) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: the caller's promise. This stops at the first null.
    (0..).map_while(move |index| unsafe { text(list.as_ref().map(|_| *list.add(index))?) })
}

/// The name and the value in an entry.
pub fn split(entry: &CStr) -> (&[u8], &[u8]) {
    let mut parts = entry.to_bytes().splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// The value of a variable.
pub fn value<'a>(entries: impl Iterator<Item = &'a CStr>, name: &str) -> Option<&'a [u8]> {
    entries.map(split).find(|(own, _)| *own == name.as_bytes()).map(|(_, value)| value)
}
