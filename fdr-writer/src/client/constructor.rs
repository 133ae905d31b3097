//! The table of this object's macro functions, and the constructor that gives it to the host.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;

use super::panics;
use super::runtime::{ask, runtime};
use crate::abi::{Hooks, MacroFunction, Request};
use crate::host::lifetime;
use crate::sys::{self, ProgramState};

/// Every macro function in this executable or library, called or not. libfdr knows the name of its section.
#[linkme::distributed_slice]
pub static FDR_SITES: [MacroFunction];

/// What those functions call while they are on.
pub static HOOKS: Hooks =
    Hooks { entry: AtomicPtr::new(null_mut()), exit: AtomicPtr::new(null_mut()) };

/// If the object has callsites: what is told when the program starts or ends a recording.
pub static LISTENER: OnceLock<fn()> = OnceLock::new();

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
    panics::hook();
}

extern "C" fn unload() {
    if sys::is_foreign_libc() {
        return;
    }
    if !FDR_SITES.is_empty() || LISTENER.get().is_some() {
        let _ = ask(Request::RemoveFunctions(&HOOKS));
    }
    lifetime::close_after_destructors();
}

/// Takes up a recording that the program has started or ended.
pub fn follow_recording() {
    panics::hook();
    if let Some(listener) = LISTENER.get() {
        listener();
    }
}
