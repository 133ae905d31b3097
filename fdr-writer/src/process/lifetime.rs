//! The handlers by which the host follows the process's life: `fork`, `dlclose` of this copy, and exit.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use super::host::{Locked, Recording, lock};
use crate::os::loaded;
use crate::os::sys::{self, CancellationDisabled, SavedErrno};
use crate::sink::Opener;

thread_local! {
    static FORKING: Cell<Option<std::mem::ManuallyDrop<Locked>>> = const { Cell::new(None) };
}

/// Keeps a child from inheriting the lock held. It is taken even in a process that never records.
pub fn watch_forks() {
    extern "C" fn before_fork() {
        let host = lock();
        // The fork orders this for the child, and the parent has the lock.
        host.recordings
            .iter()
            .for_each(|recording| recording.session.log.control.is_shared.store(1, Relaxed));
        FORKING.set(Some(std::mem::ManuallyDrop::new(host)));
    }
    extern "C" fn in_parent() {
        drop(FORKING.take().map(std::mem::ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        let _errno = SavedErrno::new();
        FORKING
            .take()
            .map(std::mem::ManuallyDrop::into_inner)
            .iter_mut()
            .for_each(|host| host.become_child());
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: the handlers may be called at any time. If there is no memory for them, a child
        // still finds its gates wiped.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

/// Keeps this copy loaded, since it may start recording. Call it without the host's lock.
pub(super) fn pin() {
    static PINNED: Once = Once::new();
    if !lock().has_loader() {
        PINNED.call_once(loaded::pin_this_object);
    }
}

/// Arranges for open recordings to be closed once every destructor of the process has run.
///
/// Called by this object's destructor: a handler that is added then runs after all the others.
pub fn close_after_destructors() {
    extern "C" fn close_all(_: *mut std::ffi::c_void) {
        let _uncancelled = CancellationDisabled::new();
        // `fdr record` closes its own log, which can then take calls up to the last instruction.
        let is_ours = |recording: &&Recording| recording.opener != Some(Opener::Supervisor);
        loop {
            let mut host = lock();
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
    if !lock().recordings.is_empty() {
        // SAFETY: the handler may be called at any time.
        let defer =
            || unsafe { __cxa_atexit(close_all, std::ptr::null_mut(), std::ptr::null_mut()) } == 0;
        // Other C libraries never call a handler that is added this late.
        if !(cfg!(target_env = "gnu") && defer()) {
            close_all(std::ptr::null_mut());
        }
    }
}
