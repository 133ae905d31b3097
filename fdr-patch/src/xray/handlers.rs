//! The four handlers, and whether sleds must be diverted for them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use fdr_writer::interface::machine_code;

/// No handler.
pub const NONE: usize = 0;
/// The handler of `xray-fdr` and `xray-basic`: the event goes to the recorder.
pub const RECORD: usize = 1;

/// [`NONE`], [`RECORD`] or the address of a function of the program.
#[repr(transparent)]
pub struct Handler(AtomicUsize);

// A library built with `-fxray-shared` has trampolines that name these four. They never run, but
// the library would not load without them.
#[unsafe(export_name = "_ZN6__xray19XRayPatchedFunctionE")]
pub static PLAIN: Handler = Handler(AtomicUsize::new(NONE));
#[unsafe(export_name = "_ZN6__xray13XRayArgLoggerE")]
pub static ARG1: Handler = Handler(AtomicUsize::new(NONE));
#[unsafe(export_name = "_ZN6__xray22XRayPatchedCustomEventE")]
pub static CUSTOM: Handler = Handler(AtomicUsize::new(NONE));
#[unsafe(export_name = "_ZN6__xray21XRayPatchedTypedEventE")]
pub static TYPED: Handler = Handler(AtomicUsize::new(NONE));

// Neither orders anything: the patching that follows a change synchronizes the cores.
static IS_EXCLUSIVE: AtomicBool = AtomicBool::new(false);
static IS_DIVERTED: AtomicBool = AtomicBool::new(false);

impl Handler {
    pub fn get(&self) -> usize {
        // Pairs with the store in `set`, so that a handler sees what was prepared for it.
        self.0.load(Acquire)
    }

    /// # Safety
    ///
    /// Unless [`NONE`] or [`RECORD`], `handler` must be a function of this handler's type.
    pub unsafe fn set(&self, handler: usize) {
        // Pairs with the load in `get`.
        self.0.store(handler, Release);
    }
}

/// Lets the machine code call the handler of entries and exits by itself.
pub fn prepare() {
    // SAFETY: `Handler::set` is promised as much.
    unsafe { machine_code::set_handler(&PLAIN.0) };
}

/// Whether the running recording belongs to one of XRay's modes, and so takes only what is patched.
pub fn is_exclusive() -> bool {
    IS_EXCLUSIVE.load(Relaxed)
}

pub fn set_exclusive(is_exclusive: bool) {
    IS_EXCLUSIVE.store(is_exclusive, Relaxed);
}

/// Whether patched sleds lead to the handlers.
pub fn is_diverted() -> bool {
    IS_DIVERTED.load(Relaxed)
}

pub fn needs_diversion() -> bool {
    [&PLAIN, &ARG1, &CUSTOM, &TYPED].iter().any(|handler| handler.get() > RECORD)
        || is_exclusive() && [&PLAIN, &ARG1].iter().any(|handler| handler.get() != RECORD)
}

/// The caller holds the host's lock, and patches next.
pub fn choose_route() {
    IS_DIVERTED.store(needs_diversion(), Relaxed);
}
