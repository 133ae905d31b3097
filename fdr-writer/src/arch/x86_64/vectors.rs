//! The vector registers on the slow path.
//!
//! `fdr_call_slow` saves all of them or, while their upper halves are unused, only the lower halves of
//! the first sixteen, which is all that fdr's own code touches. What may touch more goes through here.

use std::arch::asm;
use std::sync::atomic::Ordering::Relaxed;

use super::globals::GLOBALS;
use super::tls::append_state;

unsafe extern "C" {
    /// Calls a C function and keeps the registers. For assembly only: `append.s` has its convention.
    #[link_name = "fdr_call_preserving"]
    pub fn call_preserving();
}

/// The bytes of stack that saving every register takes.
pub fn saved_vectors_len() -> usize {
    GLOBALS.save_size.load(Relaxed)
}

/// Runs `work`, which may call libraries, with every register saved.
pub fn with_vectors_saved<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    let state = append_state();
    let mut work = Some(work);
    let mut result = None;
    let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    let unsaved = state.vectors_unsaved.get();
    if unsaved == 0 {
        once();
    } else {
        state.vectors_unsaved.set(0);
        // SAFETY: the routine calls `run` with this argument, and changes only what a C function may.
        unsafe {
            asm!("call {}", sym call_preserving, in("rax") run, in("rdi") &mut once, clobber_abi("C"))
        };
        state.vectors_unsaved.set(unsaved);
    }
    // SAFETY: either branch has called `once`.
    unsafe { result.unwrap_unchecked() }
}

/// Runs the program's own handler of an entry or an exit, several times faster. No convention keeps
/// anything in the other registers there, so the upper halves only have to be zeros again.
#[inline]
pub fn as_handler(handler: impl FnOnce()) {
    let state = append_state();
    let unsaved = state.vectors_unsaved.get();
    state.vectors_unsaved.set(0);
    handler();
    if unsaved != 0 && GLOBALS.has_avx.load(Relaxed) {
        // SAFETY: the CPU has the instruction, and it changes only what a C function may.
        unsafe { asm!("vzeroupper", clobber_abi("C"), options(nostack, nomem)) };
    }
    state.vectors_unsaved.set(unsaved);
}
