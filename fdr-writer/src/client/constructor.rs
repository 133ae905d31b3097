//! The table of this object's macro functions, and the constructor that gives it to the host.

use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::AtomicPtr;

use crate::abi::{Hooks, Request, Site, ask};

/// Every site in this executable or library, called or not.
#[linkme::distributed_slice]
pub static FDR_SITES: [Site];

/// What those sites call while they are on.
pub static HOOKS: Hooks =
    Hooks { entry: AtomicPtr::new(null_mut()), exit: AtomicPtr::new(null_mut()) };

// Priorities up to 100 belong to the implementation, so this runs before the program's constructors
// and `unload` after its destructors.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static LOAD: extern "C" fn() = load;

#[used]
#[unsafe(link_section = ".fini_array.00100")]
static UNLOAD: extern "C" fn() = unload;

extern "C" fn load() {
    if crate::sys::sys::is_foreign_libc() {
        return;
    }
    crate::client::host::get();
    crate::host::lifetime::watch_forks();
    if !FDR_SITES.is_empty() {
        let _state = crate::sys::sys::ProgramState::save();
        // The host reports its own failures, and the program runs on.
        let _ = ask(Request::AddSites(&HOOKS, FDR_SITES.as_ptr(), FDR_SITES.len()));
    }
    watch_panics();
}

extern "C" fn unload() {
    if crate::sys::sys::is_foreign_libc() {
        return;
    }
    if !FDR_SITES.is_empty() {
        let _ = ask(Request::RemoveSites(&HOOKS));
    }
    crate::host::lifetime::close_after_destructors();
}

/// Puts a hook in front of the panic hook, if the recording has the `on-panic` trigger.
pub(crate) fn watch_panics() {
    static HOOKED: Once = Once::new();
    if !std::thread::panicking() && crate::api::control::has_status(Request::ON_PANIC) {
        HOOKED.call_once(|| {
            let next = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |info| {
                crate::client::host::get().inspect(|runtime| (runtime.panicked)());
                next(info);
            }));
        });
    }
}
