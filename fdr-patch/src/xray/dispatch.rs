//! Calls the program's handlers from a sled.
//!
//! It takes no lock, since a handler may itself patch, unpatch or change the handlers.

use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::xray;
use fdr_writer::interface::events::{self, Call, Registers};
use fdr_writer::interface::sources::site_word;

use super::handlers::{ARG1, CUSTOM, NONE, PLAIN, RECORD, TYPED, is_exclusive};
use super::objects;
use crate::arch::site::Event;
use crate::sources;

/// Serves an entry or an exit at a diverted sled.
pub fn call(what: u32, word: u32, stack: u64, registers: Registers) {
    let Some((id, function)) = objects::diverted(word) else { return };
    let has_argument = word & site_word::ARGUMENT != 0;
    let arg1 = if has_argument { ARG1.get() } else { NONE };
    let handler = if arg1 == NONE { PLAIN.get() } else { arg1 };

    let recorded = function.recorder_word.load(Relaxed);
    if recorded != 0 && (handler == RECORD || !is_exclusive()) {
        let keeps_argument = has_argument && (arg1 != NONE || !is_exclusive());
        let flag = if keeps_argument { site_word::ARGUMENT } else { 0 };
        events::slow_path(what, recorded | flag, stack, registers);
    }
    if handler > RECORD {
        // SAFETY: `Handler::set` was promised this type or the one without the last argument, which
        // the calling convention lets a function ignore.
        let handler = unsafe { transmute::<usize, extern "C" fn(u32, u32, u64)>(handler) };
        handler(
            id,
            xray::Call::action(Call::kind(what), has_argument).into(),
            registers.first_argument(),
        );
    }
}

/// Serves an event sled.
pub fn event(event: &Event) {
    type Custom = extern "C" fn(usize, usize);
    type Typed = extern "C" fn(usize, usize, usize);
    let function = objects::with_event_sled(event.sled);
    let is_patched = function.is_some_and(|function| function.is_patched.load(Relaxed));
    let handler = if event.kind.is_some() { &TYPED } else { &CUSTOM };
    let handler = if is_patched { handler.get() } else { NONE };
    if handler > RECORD {
        // SAFETY: `Handler::set` was promised these types.
        unsafe {
            match event.kind {
                Some(kind) => transmute::<usize, Typed>(handler)(kind, event.payload, event.size),
                None => transmute::<usize, Custom>(handler)(event.payload, event.size),
            }
        }
    }
    if handler == RECORD || !is_exclusive() {
        sources::events::record(event);
    }
}
