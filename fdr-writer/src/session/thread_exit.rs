//! Has a thread give back its buffer, its seat and its membership when it ends.
//!
//! A thread that ends without the C library's destructors keeps them until another takes them over.

use std::ffi::c_void;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::EndReason;

use super::thread::{EXIT_KEY, Thread};
use super::visit::Visit;
use crate::sys::critical_section;

extern "C" fn at_exit(_: *mut c_void) {
    let thread = Thread::unchecked();
    critical_section(|| {
        let visit = Visit::begin(thread);
        let member = thread.step_back(EndReason::THREAD_ENDED);
        // Another thread may take the member at once. A `siglongjmp` may have cut a visit short.
        drop(visit);
        if let Some(member) = member {
            member.visits.store(0, Relaxed);
            member.release();
        }
    });
}

/// Only the first call does anything.
pub fn install() {
    /// Past its first keys, glibc allocates when one is set.
    const KEYS_IN_PLACE: libc::pthread_key_t = 32;
    static TRIED: Once = Once::new();
    TRIED.call_once(|| {
        let mut key = 0;
        // SAFETY: writes `key`; the destructor is safe to call at any time.
        if unsafe { libc::pthread_key_create(&mut key, Some(at_exit)) } == 0 && key < KEYS_IN_PLACE
        {
            EXIT_KEY.get_or_init(|| key);
        }
    });
}
