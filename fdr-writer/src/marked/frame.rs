//! A plain call, or a scope.
//!
//! While a site is off, its entry and its exit are each a load and a branch. The exit loads the word
//! anew, because the recording may have changed during the call. An entry is always recorded with
//! the stack pointer of the marked function, so that its callees lie below it.
//!
//! The branches are marked cold so that a site that is off takes none. A recorded call hides the
//! jumps behind its reads of the clock; the `append` benchmark measures both.

use std::hint::cold_path;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::panicking;

use fdr_core::record::{CallKind, MetaKind, Word};
use zerocopy::IntoBytes;

use super::arguments::Arguments;
use crate::abi::{Bytes, Call, Site};
use crate::arch::{call_hook, stack_pointer};
use crate::site::HOOKS;

/// Records an exit when it is dropped.
pub struct Frame {
    site: &'static Site,
    /// A call from a destructor during a panic returns normally, though the thread is panicking.
    began_in_panic: bool,
    /// The exit belongs to the thread that has the entry.
    on_one_thread: PhantomData<*const ()>,
}

/// The site's word, which is zero while it is off.
#[inline(always)]
pub(super) fn word(site: &Site) -> u32 {
    // Pairs with the host's store in `Sites::apply`, and so shows the hooks that it stored before.
    site.word.load(Acquire)
}

/// Records an entry or an exit by way of the host's Rust code. Gives its ticks, or zero.
#[inline]
pub(super) fn record(word: u32, what: u32, stack: u64, extra: Bytes<'_>) -> u64 {
    crate::runtime::get().map_or(0, |runtime| (runtime.call)(&Call { word, what, stack, extra }))
}

/// The record that marks an exit as taken by a panic.
pub(super) const UNWOUND: &Word = &Word::meta(MetaKind::UNWOUND, 0, 0);

impl Frame {
    /// Records an entry.
    #[inline(always)]
    pub fn enter(site: &'static Site) -> Frame {
        let mut began_in_panic = false;
        if let word @ 1.. = word(site) {
            cold_path();
            // SAFETY: the host stored the hook before the word, whose load orders this one.
            unsafe { call_hook(HOOKS.entry.load(Relaxed), word) };
            began_in_panic = panicking();
        }
        Frame { site, began_in_panic, on_one_thread: PhantomData }
    }

    /// Records an entry with arguments.
    #[inline(always)]
    pub fn enter_with<const N: usize>(site: &'static Site, arguments: Arguments<N>) -> Frame {
        let mut began_in_panic = false;
        if let word @ 1.. = word(site) {
            cold_path();
            began_in_panic = enter_with(word, stack_pointer(), arguments);
        }
        Frame { site, began_in_panic, on_one_thread: PhantomData }
    }
}

#[inline(never)]
fn enter_with<const N: usize>(word: u32, stack: u64, arguments: Arguments<N>) -> bool {
    record(word, CallKind::Entry as u32, stack, arguments.after(None).bytes());
    panicking()
}

#[cold]
#[inline(never)]
fn unwind(site: &Site, stack: u64) {
    record(word(site), CallKind::Exit as u32, stack, Bytes::new(UNWOUND.as_bytes()));
}

impl Drop for Frame {
    #[inline(always)]
    fn drop(&mut self) {
        if word(self.site) == 0 {
            return;
        }
        cold_path();
        if panicking() && !self.began_in_panic {
            unwind(self.site, stack_pointer());
        } else if let word @ 1.. = word(self.site) {
            // Keeping the first load across `panicking` would cost every call a saved register.
            // SAFETY: as in `enter`.
            unsafe { call_hook(HOOKS.exit.load(Relaxed), word) };
        }
    }
}
