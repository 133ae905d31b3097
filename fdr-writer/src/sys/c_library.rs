//! The state that the C library keeps for a thread, which the program must find as it left it.

use std::ffi::{CStr, c_void};

use crate::arch::FloatingPoint;

/// Looks a symbol up from `RTLD_DEFAULT` or `RTLD_NEXT`. That takes the loader's lock and clears
/// `dlerror`, so it is for constructors.
#[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the handle is one of two constants")]
pub fn symbol(from: *mut c_void, name: &CStr) -> *mut c_void {
    let _state = ProgramState::save();
    // SAFETY: `dlsym` reads a C string, and `dlerror` takes nothing.
    unsafe {
        let found = libc::dlsym(from, name.as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        found
    }
}

/// Keeps a pending `pthread_cancel` from acting in our own `open` or `write`, until dropped.
pub struct CancellationDisabled(i32);

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
}

impl CancellationDisabled {
    /// Disables it.
    pub fn new() -> Self {
        const DISABLE: i32 = 1;
        let mut before = DISABLE;
        // SAFETY: only writes `before`, and cannot fail for this state.
        unsafe { pthread_setcancelstate(DISABLE, &mut before) };
        CancellationDisabled(before)
    }
}

impl Drop for CancellationDisabled {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// What a program can see of libc's and the CPU's state: `errno`, and the floating-point traps,
/// rounding and flags. They are put back when this is dropped, and meanwhile arithmetic is Rust's.
pub struct ProgramState {
    errno: i32,
    floating_point: FloatingPoint,
}

impl ProgramState {
    /// Saves them.
    pub fn save() -> Self {
        ProgramState {
            // SAFETY: the pointer is to the calling thread's own `errno`.
            errno: unsafe { *libc::__errno_location() },
            floating_point: FloatingPoint::DEFAULT.swap_in(),
        }
    }
}

impl Drop for ProgramState {
    fn drop(&mut self) {
        self.floating_point.swap_in();
        // SAFETY: as in `save`.
        unsafe { *libc::__errno_location() = self.errno };
    }
}

/// Whether this is libfdr.so in a process of another C library, such as musl, which has inherited
/// `LD_PRELOAD`. Much of what we import is then missing, and we do nothing.
pub fn is_foreign_libc() -> bool {
    #[cfg(target_env = "gnu")]
    return std::hint::black_box(libc::gnu_get_libc_version as *const ()).is_null();
    #[cfg(not(target_env = "gnu"))]
    false
}
