//! The handlers by which the host follows the process's life: `fork`, `dlclose` of this copy, and exit.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Once;

use super::lock::{HOST, lock};
use super::{closing, start};
use crate::arch;
use crate::output::Opener;
use crate::session::current::{self, Guest};
use crate::session::sources::Sources;
use crate::session::thread::Thread;
use crate::session::visit::Visit;
use crate::session::{Session, record};
use crate::sys::{self, CancellationDisabled, ProgramState, SignalsBlocked, loaded};

/// What must come before this copy takes its lock or turns a site on. Only the first call does anything.
pub fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        arch::set_slow_path(record::slow_path);
        // SAFETY: the handlers may be called at any time. If there is no memory for them, a child
        // still finds its gates wiped.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

/// Keeps a child from inheriting the lock held. It is taken even in a process that never records.
extern "C" fn before_fork() {
    if let Some(mut host) = HOST.try_lock() {
        host.sources.before_fork();
    }
    HOST.before_fork();
    Session::count_fork();
    if let Some(thread) = Thread::of_caller() {
        let _visit = Visit::begin(thread);
        thread.before_fork();
    }
}

extern "C" fn in_parent() {
    HOST.in_parent();
}

extern "C" fn in_child() {
    let _blocked = SignalsBlocked::all();
    HOST.in_child();
    current::forget_guests();
    let Ok(mut host) = lock() else { return };
    if !host.handles.open.is_empty() {
        leave_the_parents_buffer();
    }
    start::in_child(&mut host);
}

/// For a forked child, with signals blocked.
fn leave_the_parents_buffer() {
    let thread = Thread::unchecked();
    let guest = Guest::arrive();
    if thread.busy.get() != 0
        && let Some(session) = guest.session()
    {
        // SAFETY: a child has one thread, and the caller has blocked signals.
        unsafe { session.cover_slot(&raw const *thread.buffer.get() as usize) };
    }
    thread.forget_parent();
}

/// Keeps this copy loaded, since it may start recording. Call it without the host's lock.
pub(super) fn pin() {
    static PINNED: Once = Once::new();
    // libfdr is never unloaded.
    if lock().is_ok_and(|host| host.objects.scan.is_none()) {
        PINNED.call_once(loaded::pin_this_object);
    }
}

extern "C" fn close_all(_: *mut c_void) {
    let _guards = (CancellationDisabled::new(), ProgramState::save(), Guest::arrive());
    while let Ok(mut host) = lock() {
        // A supervisor closes its own log, which can then take calls up to the last instruction.
        let mut open = host.handles.open.iter();
        let last = open
            .rfind(|open| !matches!(open.opener(), Some(Opener::Supervisor | Opener::Attacher)));
        let Some(open) = last.map(|open| open.handle).and_then(|last| host.handles.take(last))
        else {
            return host.sources.finish_lines();
        };
        // Their pages would keep the log's lock.
        if open.ownership.is_some() && host.is_bound_to(open.session) && host.sources.has_lines() {
            host.with_code(Sources::unbind_lines);
        }
        let demangle = host.sources.demangle;
        drop(host);
        if let Err(error) = closing::close(open, demangle) {
            sys::warn(error);
        }
    }
}

/// Arranges for open handles to be closed once every destructor of the process has run.
///
/// Called by this object's destructor: a handler that is added then runs after all the others.
pub fn close_after_destructors() {
    type Handler = extern "C" fn(*mut c_void);
    unsafe extern "C" {
        fn __cxa_atexit(handler: Handler, argument: *mut c_void, object: *mut c_void) -> i32;
    }
    // A copy with a handle is pinned, so this is the exit of the process and not a `dlclose`.
    if !lock().is_ok_and(|host| !host.handles.open.is_empty()) {
        return;
    }
    // Other C libraries never call a handler that is added this late.
    let can_defer = cfg!(target_env = "gnu");
    // SAFETY: the handler may be called at any time.
    if !can_defer || unsafe { __cxa_atexit(close_all, null_mut(), null_mut()) } != 0 {
        close_all(null_mut());
    }
}
