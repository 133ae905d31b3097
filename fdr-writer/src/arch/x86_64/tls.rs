//! Finds the calling thread's state.

use std::arch::asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use super::globals::{GLOBALS, fdr_locate_thread};
use crate::append::state::AppendState;

/// The word at an offset from the thread pointer.
///
/// # Safety
///
/// It must lie in the thread's control block or TLS.
#[inline(always)]
unsafe fn thread_word(offset: isize) -> usize {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("mov {}, fs:[{}]", lateout(reg) word, in(reg) offset, options(nostack, readonly, preserves_flags))
    };
    word
}

/// The offset of the state from the thread pointer.
#[inline(always)]
pub fn offset() -> isize {
    match GLOBALS.thread.load(Relaxed) {
        0 => fdr_locate_thread().offset,
        offset => offset,
    }
}

/// The state's seal, which can be read even if the program has overwritten the state.
#[inline(always)]
pub fn seal() -> u32 {
    // SAFETY: the field and the one after it are part of `fdr_thread`.
    unsafe { thread_word(offset() + offset_of!(AppendState, seal) as isize) as u32 }
}

/// The state, at the start of the thread's `TLS_LEN` bytes. It is not `Sync`, so the reference cannot
/// outlive the thread.
#[inline(always)]
pub fn append_state() -> &'static AppendState {
    let offset = offset();
    // SAFETY: `fdr_thread` has the alignment and a valid initial value of an `AppendState`, and the ABI
    // keeps the thread pointer at its own offset 0. That word is read only once, since a memory test
    // may overwrite the page that it is in and spare ours.
    unsafe {
        let known = thread_word(offset + offset_of!(AppendState, address) as isize);
        if known != 0 {
            return &*std::ptr::with_exposed_provenance(known);
        }
        let address = thread_word(0).wrapping_add_signed(offset);
        let state: &AppendState = &*std::ptr::with_exposed_provenance(address);
        state.address.set(address);
        state
    }
}
