//! Gives an executable's sleds to XRay's own runtime, if that is linked in and starts to patch.
//!
//! That runtime overwrites a sled on the belief that it is idle. But first it makes the code writable,
//! with `mprotect`, which we stand in front of. We then make each sled idle, and the log says that
//! counts end there. Every sled of such an executable uses a stub, so that no thread is inside one.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_writer::__internal::{self as writer, sys};
use object::{Object, ObjectSection};

use super::next::Next;
use super::sleds::Sleds;
use crate::elf::Elf;

/// The code that the runtime may patch, and the key of its source.
static WATCHED: OnceLock<(Range<usize>, u64)> = OnceLock::new();

/// Whether XRay's own runtime is linked into the file. It starts from `.preinit_array`, and the
/// help text of its options outlives `strip`.
pub fn has_runtime(elf: &Elf<'_>) -> bool {
    // Backwards, since libfdr.a may be linked in as well.
    const HELP: &[u8] = b".elifgol yarx eht rof esab emaneliF";
    let constants = elf.section_by_name(".preinit_array").and(elf.section_by_name(".rodata"));
    let constants = constants.and_then(|section| section.data().ok()).unwrap_or_default();
    constants.windows(HELP.len()).any(|text| text.iter().rev().eq(HELP))
}

/// Hands the source with this key over when the program makes `code` writable.
pub fn watch(code: Range<usize>, key: u64) {
    WATCHED.get_or_init(|| (code, key));
}

fn hand_over(key: u64) {
    // Only spares later calls the lock.
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.load(Relaxed) {
        let _state = sys::ProgramState::save();
        let why =
            "XRay's own runtime has taken its sleds; link it with `fdr cc --xray` to have both";
        writer::give_up(key, why, |sources| {
            for sleds in sources.of_type::<Sleds>() {
                sleds.release_to_xray();
            }
        });
        IS_DONE.store(true, Relaxed);
    }
}

pub static MPROTECT: Next<unsafe extern "C" fn(*mut c_void, usize, c_int) -> c_int> =
    Next::new(c"mprotect");

/// Wraps `mprotect`.
///
/// # Safety
///
/// As for `mprotect`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mprotect(start: *mut c_void, len: usize, protection: c_int) -> c_int {
    const PATCHABLE: c_int = libc::PROT_WRITE | libc::PROT_EXEC;
    if protection & PATCHABLE == PATCHABLE
        && let Some((code, key)) = WATCHED.get()
        && start.addr() < code.end
        && code.start < start.addr().saturating_add(len)
    {
        hand_over(*key);
    }
    // SAFETY: the caller's promise. Allocators and sanitizers get here before any constructor, where
    // no look-up is safe, and a static program has no other definition.
    unsafe {
        match MPROTECT.known() {
            Some(next) => next(start, len, protection),
            None => libc::syscall(libc::SYS_mprotect, start, len, protection) as c_int,
        }
    }
}
