//! Lets the `fdr` command outlive the truncation of a log that it has mapped.
//!
//! A recorded program gets no such handler, since its signals are its own.

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::mapping::PAGE;
use super::sys;

/// Set before a page is replaced, so whoever has read its zeros sees this.
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

/// From now on, a page that its file no longer backs reads as zeros.
pub fn survive() {
    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a description, which for this code has the address. The page has
        // no contents to lose, and zeros are a valid value of all that a log holds.
        unsafe {
            let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED) as usize;
            let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
            let page = (*info).si_addr() as usize & !(PAGE - 1);
            HAS_FAULTED.store(true, SeqCst);
            if (*info).si_code != libc::BUS_ADRERR
                || sys::call(libc::SYS_mmap, [page, PAGE, protection, flags, usize::MAX, 0])
                    .is_err()
            {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: zeros are a valid action with no signal blocked, and the handler has the flag's type.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (on_fault as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
    });
}

/// Extends that to the calling thread, which has blocked all signals.
pub fn survive_in_this_thread() {
    let set = 1_u64 << (libc::SIGBUS - 1);
    // SAFETY: the kernel reads the set.
    let _ = unsafe {
        sys::call(
            libc::SYS_rt_sigprocmask,
            [libc::SIG_UNBLOCK as usize, &raw const set as usize, 0, 8],
        )
    };
}

/// Whether a page has been replaced.
pub fn has_faulted() -> bool {
    HAS_FAULTED.load(SeqCst)
}
