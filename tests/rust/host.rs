//! Loads, calls and unloads the library at its argument, twice.

use std::ffi::{CString, c_char, c_int, c_void};

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn(extern "C" fn())>;
    fn dlclose(library: *mut c_void) -> c_int;
}

#[fdr_writer::instrument]
extern "C" fn callback() {}

#[fdr_writer::instrument]
fn main() {
    const RTLD_NOW: c_int = 2;
    let path = CString::new(std::env::args().nth(1).unwrap()).unwrap();
    for _ in 0..2 {
        unsafe {
            let library = dlopen(path.as_ptr(), RTLD_NOW);
            assert!(!library.is_null());
            dlsym(library, c"plugin_run".as_ptr()).unwrap()(callback);
            assert_eq!(dlclose(library), 0);
        }
    }
}
