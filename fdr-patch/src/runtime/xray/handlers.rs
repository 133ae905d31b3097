//! The four handlers, and the code that calls them from a diverted sled.
//!
//! Calling a handler takes no lock, since it may itself patch, unpatch or change the handlers.

use std::mem::transmute;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use fdr_core::record::CallKind;
use fdr_core::xray::Call;
use fdr_writer::__internal::{self as writer, word};

use super::objects;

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
    fn get(&self) -> usize {
        // Pairs with the store in `set`, so that a handler sees what was prepared for it.
        self.0.load(Acquire)
    }

    /// Sleds stay diverted after the last handler goes, so that a program that keeps removing and
    /// setting its handler does not have its code rewritten each time.
    ///
    /// # Safety
    ///
    /// Unless [`NONE`] or [`RECORD`], `handler` must be a function of this handler's type.
    pub unsafe fn set(&self, handler: usize) {
        // Pairs with the load in `get`.
        self.0.store(handler, Release);
        if needs_diversion() && !is_diverted() {
            objects::reroute();
        }
    }

    /// Sets [`RECORD`] or [`NONE`].
    pub fn set_recording(&self, records: bool) {
        // SAFETY: neither is ever called.
        unsafe { self.set(if records { RECORD } else { NONE }) };
    }
}

/// Whether the running recording belongs to one of XRay's modes, and so takes only what is patched.
pub fn is_exclusive() -> bool {
    IS_EXCLUSIVE.load(Relaxed)
}

pub fn set_exclusive(is_exclusive: bool) {
    IS_EXCLUSIVE.store(is_exclusive, Relaxed);
    objects::reroute();
}

/// Whether patched sleds lead to [`call`].
pub fn is_diverted() -> bool {
    IS_DIVERTED.load(Relaxed)
}

fn needs_diversion() -> bool {
    [&PLAIN, &ARG1, &CUSTOM, &TYPED].iter().any(|handler| handler.get() > RECORD)
        || is_exclusive() && [&PLAIN, &ARG1].iter().any(|handler| handler.get() != RECORD)
}

/// The caller holds the host's lock, and patches next.
pub fn choose_route() {
    IS_DIVERTED.store(needs_diversion(), Relaxed);
}

/// Serves an entry or an exit at a diverted sled.
pub fn call(what: u32, site: u32, stack: u64, argument: u64) {
    let Some((id, function)) = objects::in_slot(site & word::ID) else { return };
    let kind = [CallKind::Entry, CallKind::Tail].get(what as usize & 3).unwrap_or(&CallKind::Exit);
    let has_argument = site & word::ARGUMENT != 0;
    let arg1 = Some(ARG1.get()).filter(|&handler| has_argument && handler != NONE);
    let handler = arg1.unwrap_or_else(|| PLAIN.get());

    let recorded = function.recorder_word.load(Relaxed);
    if recorded != 0 && (handler == RECORD || !is_exclusive()) {
        let keeps_argument = has_argument && (arg1.is_some() || !is_exclusive());
        let flag = if keeps_argument { word::ARGUMENT } else { 0 };
        writer::slow(what, recorded | flag, stack, argument);
    }
    if handler > RECORD {
        // SAFETY: `Handler::set` was promised this type or the one without the last argument, which
        // the calling convention lets a function ignore.
        let handler = unsafe { transmute::<usize, extern "C" fn(u32, u32, u64)>(handler) };
        handler(id, Call::action(*kind, has_argument).into(), argument);
    }
}

/// Serves the event sled at `sled`, which has a `kind` if it is typed. Says whether to record it too.
pub fn event(sled: usize, kind: Option<usize>, payload: usize, size: usize) -> bool {
    if !super::is_linked() {
        return true;
    }
    let is_patched =
        objects::with_event_sled(sled).is_some_and(|function| function.is_patched.load(Relaxed));
    let handler = if kind.is_some() { &TYPED } else { &CUSTOM };
    let handler = if is_patched { handler.get() } else { NONE };
    if handler > RECORD {
        // SAFETY: `Handler::set` was promised these types.
        unsafe {
            match kind {
                Some(kind) => transmute::<usize, extern "C" fn(usize, usize, usize)>(handler)(
                    kind, payload, size,
                ),
                None => transmute::<usize, extern "C" fn(usize, usize)>(handler)(payload, size),
            }
        }
    }
    handler == RECORD || !is_exclusive()
}
