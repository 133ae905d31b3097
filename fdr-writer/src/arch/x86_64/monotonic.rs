//! Lets the machine code read `CLOCK_MONOTONIC` from the vDSO, without saving the vector registers.

use std::arch::asm;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use super::globals::GLOBALS;

/// The name of the vDSO's `clock_gettime`.
pub const VDSO_CLOCK: &CStr = c"__vdso_clock_gettime";

/// Has the machine code call `function`, unless that changes a vector register. Linux's never does, but a
/// sandbox may have its own.
///
/// # Safety
///
/// It must be the vDSO's [`VDSO_CLOCK`].
pub unsafe fn use_vdso_clock(function: usize) {
    let mut time = libc::timespec::default();
    let kept: u32;
    // SAFETY: the caller's promise. It writes only `time`, and changes only what a C function may.
    unsafe {
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            r"pcmpeqd xmm\n, xmm\n",
            ".endr",
            "call rax",
            ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            r"pand xmm0, xmm\n",
            ".endr",
            "pmovmskb eax, xmm0",
            in("rax") function, in("edi") libc::CLOCK_MONOTONIC, in("rsi") &mut time, lateout("eax") kept,
            clobber_abi("C"),
        );
    }
    if kept == 0xffff {
        GLOBALS.vdso_clock.store(function, Relaxed);
    }
}

/// Whether the machine code can read that clock.
pub fn reads_monotonic() -> bool {
    GLOBALS.vdso_clock.load(Relaxed) != 0
}
