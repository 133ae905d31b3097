//! The table of this object's macro functions, and the constructor that gives it to the host.

use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::AtomicPtr;

use super::runtime::{ask, has_status, runtime};
use crate::abi::{Hooks, MacroFunction, Request};
use crate::host::lifetime;
use crate::sys::{self, ProgramState};

/// Every macro function in this executable or library, called or not. libfdr knows the name of its section.
#[linkme::distributed_slice]
pub static FDR_SITES: [MacroFunction];

/// What those functions call while they are on.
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
    if sys::is_foreign_libc() {
        return;
    }
    runtime();
    lifetime::prepare();
    if !FDR_SITES.is_empty() {
        let _state = ProgramState::save();
        // The host reports its own failures, and the program runs on.
        let _ = ask(Request::AddFunctions(&HOOKS, FDR_SITES.as_ptr(), FDR_SITES.len()));
    }
    hook_panics();
}

extern "C" fn unload() {
    if sys::is_foreign_libc() {
        return;
    }
    if !FDR_SITES.is_empty() {
        let _ = ask(Request::RemoveFunctions(&HOOKS));
    }
    lifetime::close_after_destructors();
}

/// Puts a hook in front of the panic hook, if the recording has the `on-panic` trigger.
pub fn hook_panics() {
    static HOOKED: Once = Once::new();
    if std::thread::panicking() || !has_status(Request::ON_PANIC) {
        return;
    }
    HOOKED.call_once(|| {
        let next = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            if let Some(runtime) = runtime() {
                (runtime.panicked)();
            }
            next(info);
        }));
    });
}
