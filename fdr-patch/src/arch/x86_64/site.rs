//! A sled in a running process, whatever its kind and form.

use std::ops::Range;
use std::sync::atomic::AtomicU8;

use fdr_core::sled_map::Kind;

use super::plan::Form;
use super::sled::{self, Change};
use super::target::SLED_LEN;
use super::trampolines::Targets;
use super::{bytes, event};

pub use super::event::{Event, on_event};
pub use super::sled::{STEPS, redirect};

/// The length of a sled.
pub fn len(kind: Kind) -> usize {
    if kind.is_event() { event::len(kind) } else { SLED_LEN }
}

/// Each method that reads needs the sled's object to stay loaded meanwhile. Each that writes also needs the
/// sled to be writable, and aligned to `SLED_ALIGNMENT`.
#[derive(Clone, Copy)]
pub struct Site {
    pub address: usize,
    pub kind: Kind,
}

impl Site {
    pub fn addresses(self) -> Range<usize> {
        self.address..self.address + len(self.kind)
    }

    unsafe fn code<'a>(self) -> &'a [AtomicU8] {
        // SAFETY: the caller's promise.
        unsafe { bytes::code(self.address, len(self.kind)) }
    }

    /// Whether an entry sled has never been patched.
    pub unsafe fn is_as_compiled(self) -> bool {
        // SAFETY: the caller's promise.
        sled::is_as_compiled(&bytes::load(unsafe { self.code() }))
    }

    /// Whether XRay's own runtime has patched it.
    pub unsafe fn is_xrays(self) -> bool {
        // SAFETY: the caller's promise.
        sled::is_xrays(&bytes::load(unsafe { self.code() }))
    }

    /// Whether it is as a compiler or we leave it. A debugger's breakpoint is neither, and would put back a
    /// stale byte when it is removed.
    pub unsafe fn is_known(self) -> bool {
        // SAFETY: the caller's promise.
        let code = unsafe { self.code() };
        if self.kind.is_event() {
            event::is_known(self.kind, code)
        } else {
            sled::is_known(self.kind, &bytes::load(code))
        }
    }

    /// Whether an event sled, as compiled, calls XRay's own runtime. `is_loaded` says whether
    /// addresses can be read.
    pub unsafe fn calls_xray(self, is_loaded: impl Fn(Range<usize>) -> bool) -> bool {
        event::calls_xray(self.kind, self.address, |address| {
            // SAFETY: the bytes are checked to be loaded.
            is_loaded(address..address.checked_add(5)?)
                .then(|| bytes::load(unsafe { bytes::code(address, 5) }))
        })
    }

    /// Makes an entry, exit or tail sled skip itself, as it does when compiled.
    pub unsafe fn make_idle(self) {
        // SAFETY: the caller's promise.
        unsafe { sled::make_idle(self.kind, self.code()) };
    }

    /// Carries out one of the [`STEPS`] to a sled that itself hands in `word`, or is off if that is zero.
    pub unsafe fn step_in_place(self, step: usize, form: Form, word: u32, targets: &Targets) {
        let Site { address, kind } = self;
        // SAFETY: the caller's promise.
        unsafe {
            let code = self.code();
            if kind.is_event() {
                event::step(step, kind, code, word != 0, targets.of(form));
            } else {
                Change::in_place(kind, address, bytes::load(code), word, targets.of(form))
                    .step(step, code);
            }
        }
    }

    /// Carries out one of the two steps back to the bytes with which `compiled` starts. No thread may be inside.
    pub unsafe fn step_back(self, step: usize, compiled: &[u8]) {
        let Some((&head, rest)) = compiled.split_first_chunk() else { return };
        // SAFETY: the caller's promise. A compiled sled skips all but its first two bytes.
        unsafe {
            match step {
                0 => bytes::store_head(self.code(), head),
                _ => bytes::store(&self.code()[head.len()..], rest),
            }
        }
    }

    /// Carries out one of the [`STEPS`] to a sled that jumps to a stub, or is off.
    pub unsafe fn step_to_stub(self, step: usize, stub: Option<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            let code = self.code();
            Change::by_stub(self.kind, self.address, bytes::load(code), stub).step(step, code);
        }
    }
}
