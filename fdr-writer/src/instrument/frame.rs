//! A plain call, or a scope.
//!
//! While a function is off, its entry and its exit are each a load and a branch. The exit loads the word
//! anew, because the recording may have changed during the call. An entry is always recorded with
//! the stack pointer of the macro function, so that its callees lie below it.
//!
//! The branches are marked cold so that a function that is off takes none. A recorded call hides the
//! jumps behind its reads of the clock; the `append` benchmark measures both.

use std::cell::Cell;

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::panicking;

use fdr_core::record::{CallKind, MetaKind, Word};
use zerocopy::IntoBytes;

use super::arguments::{Kept, Room};
use crate::abi::{Bytes, Call, MacroFunction};
use crate::append::site_word;
use crate::arch::{call_hook, stack_pointer};
use crate::client::constructor::HOOKS;
use crate::client::runtime;
use crate::sys::cold_path;

/// Records an exit when it is dropped.
pub struct Frame {
    function: &'static MacroFunction,
    /// The exit belongs to the thread that has the entry.
    on_one_thread: PhantomData<*const ()>,
}

/// The function's site word, which is zero while it is off.
#[inline(always)]
pub(super) fn word(function: &MacroFunction) -> u32 {
    // Pairs with the host's store in `MacroFunctions::apply`, and so shows the hooks that it stored before.
    function.word.load(Acquire)
}

/// Whether the function's values may be recorded, and so are worth working out.
#[inline(always)]
pub fn wants_values(function: &MacroFunction) -> bool {
    let word @ 1.. = word(function) else { return false };
    cold_path();
    // The call of a paused function may be the one that turns it on. The exit's word orders nothing here.
    word & site_word::PAUSED != 0 || function.exit_word.load(Relaxed) != 0
}

/// Records an entry or an exit by way of the host's Rust code.
#[inline]
fn record(word: u32, kind: CallKind, stack: u64, extra: Bytes<'_>) {
    if let Some(runtime) = runtime() {
        (runtime.call)(&Call { word, what: kind as u32, stack, extra });
    }
}

/// The record that marks an exit as taken by a panic.
pub(super) const UNWOUND: &Word = &Word::meta(MetaKind::UNWOUND, 0, 0);

thread_local! {
    /// The open frames that were entered during a panic, from a destructor. They return normally,
    /// though the thread is panicking. Counting them here keeps a flag out of every frame.
    static BEGUN_IN_PANIC: Cell<u32> = const { Cell::new(0) };
}

// These are `extern "C"` because that cannot unwind, and so needs no landing pad.

#[cold]
#[inline(never)]
extern "C" fn enter_in_panic(function: &MacroFunction) {
    // A frame whose exit will not look must not be counted. The word orders nothing here.
    let will_leave = function.exit_word.load(Relaxed) != 0;
    BEGUN_IN_PANIC.set(BEGUN_IN_PANIC.get().saturating_add(will_leave.into()));
}

#[cold]
#[inline(never)]
extern "C" fn leave_in_panic(function: &MacroFunction, stack: u64) {
    let begun_in_panic = BEGUN_IN_PANIC.replace(BEGUN_IN_PANIC.get().saturating_sub(1));
    let extra = if begun_in_panic == 0 { UNWOUND.as_bytes() } else { &[] };
    record(word(function), CallKind::Exit, stack, Bytes::new(extra));
}

#[inline(never)]
extern "C" fn enter_with<A: Kept>(
    function: &MacroFunction,
    word: u32,
    stack: u64,
    arguments: &Option<A>,
) {
    record(word, CallKind::Entry, stack, Room::new().arguments(arguments));
    if panicking() {
        enter_in_panic(function);
    }
}

#[inline(never)]
extern "C" fn leave_with<R: Kept>(function: &MacroFunction, stack: u64, result: &R) {
    if panicking() {
        BEGUN_IN_PANIC.set(BEGUN_IN_PANIC.get().saturating_sub(1));
    }
    record(word(function), CallKind::Exit, stack, Room::new().result(result));
}

impl Frame {
    /// Records an entry.
    #[inline(always)]
    pub fn enter(function: &'static MacroFunction) -> Frame {
        if let word @ 1.. = word(function) {
            cold_path();
            // SAFETY: the host stored the hook before the word, whose load orders this one.
            unsafe { call_hook(HOOKS.entry.load(Relaxed), word) };
            if panicking() {
                enter_in_panic(function);
            }
        }
        Frame { function, on_one_thread: PhantomData }
    }

    /// Records an entry with arguments.
    #[inline(always)]
    pub fn enter_with<A: Kept>(function: &'static MacroFunction, arguments: Option<A>) -> Frame {
        if let word @ 1.. = word(function) {
            cold_path();
            enter_with(function, word, stack_pointer(), &arguments);
        }
        Frame { function, on_one_thread: PhantomData }
    }

    /// Records an exit with a result.
    #[inline(always)]
    pub fn leave_with<R: Kept>(self, result: R) {
        leave_with(self.function, stack_pointer(), &result);
        std::mem::forget(self);
    }
}

impl Drop for Frame {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the same store as the load in `word`.
        let exit_word = || self.function.exit_word.load(Acquire);
        if exit_word() == 0 {
            return;
        }
        cold_path();
        if panicking() {
            leave_in_panic(self.function, stack_pointer());
        } else if let word @ 1.. = exit_word() {
            // Keeping the first load across `panicking` would cost every call a saved register.
            // SAFETY: as in `enter`.
            unsafe { call_hook(HOOKS.exit.load(Relaxed), word) };
        }
    }
}
