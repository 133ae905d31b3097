//! The handlers by which the host follows the process's life: `fork`, `dlclose` of this copy, and exit.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use super::lock::{HOST, Recording, lock};
use crate::arch;
use crate::output::Opener;
use crate::session::state::FORKS;
use crate::session::visit::{self, Guest};
use crate::sys::loaded;
use crate::sys::sys::{self, CancellationDisabled, ProgramState, SignalsBlocked};

/// Keeps a child from inheriting the lock held. It is taken even in a process that never records.
pub fn watch_forks() {
    extern "C" fn before_fork() {
        HOST.before_fork();
        FORKS.fetch_add(1, Relaxed);
    }
    extern "C" fn in_parent() {
        HOST.in_parent();
    }
    extern "C" fn in_child() {
        let _blocked = SignalsBlocked::all();
        HOST.in_child();
        visit::forget_guests();
        if let Ok(mut host) = lock() {
            if !host.recordings.is_empty() {
                leave_the_parents_buffer();
            }
            host.become_child();
        }
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: the handlers may be called at any time. If there is no memory for them, a child
        // still finds its gates wiped.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

/// For a forked child, with signals blocked.
fn leave_the_parents_buffer() {
    let (thread, guest) = (arch::thread(), Guest::arrive());
    if thread.busy.get() != 0
        && let Some(session) = guest.session()
    {
        // SAFETY: a child has one thread, and the caller has blocked signals.
        unsafe { session.cover_slot(&raw const *thread.buffer.get() as usize) };
    }
    thread.stop_sharing();
    thread.forget_place();
}

/// Keeps this copy loaded, since it may start recording. Call it without the host's lock.
pub(crate) fn pin() {
    static PINNED: Once = Once::new();
    if lock().is_ok_and(|host| !host.has_loader()) {
        PINNED.call_once(loaded::pin_this_object);
    }
}

/// Arranges for open recordings to be closed once every destructor of the process has run.
///
/// Called by this object's destructor: a handler that is added then runs after all the others.
pub fn close_after_destructors() {
    extern "C" fn close_all(_: *mut std::ffi::c_void) {
        let _guards = (CancellationDisabled::new(), ProgramState::save(), Guest::arrive());
        // `fdr record` closes its own log, which can then take calls up to the last instruction.
        let is_ours = |recording: &&Recording| recording.opener != Some(Opener::Supervisor);
        while let Ok(mut host) = lock() {
            let last = host.recordings.iter().rfind(is_ours).map(|recording| recording.handle);
            let (Some(recording), demangle) =
                (last.and_then(|handle| host.take(handle)), host.sources.demangle)
            else {
                return;
            };
            drop(host);
            recording.close(demangle).unwrap_or_else(sys::warn);
        }
    }
    unsafe extern "C" {
        fn __cxa_atexit(
            handler: extern "C" fn(*mut std::ffi::c_void),
            argument: *mut std::ffi::c_void,
            object: *mut std::ffi::c_void,
        ) -> i32;
    }
    // A copy with a recording is pinned, so this is the exit of the process and not a `dlclose`.
    if lock().is_ok_and(|host| !host.recordings.is_empty()) {
        // SAFETY: the handler may be called at any time.
        let defer =
            || unsafe { __cxa_atexit(close_all, std::ptr::null_mut(), std::ptr::null_mut()) } == 0;
        // Other C libraries never call a handler that is added this late.
        if !(cfg!(target_env = "gnu") && defer()) {
            close_all(std::ptr::null_mut());
        }
    }
}
