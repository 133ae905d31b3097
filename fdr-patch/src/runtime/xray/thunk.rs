//! A short way from a diverted sled to its handler.
//!
//! The recorder's general path saves the vectors with `xsave`, which takes many times as long as a
//! handler does. While the CPU says that their upper halves are zero, sixteen moves do as well.

use std::arch::x86_64::__cpuid_count;

use fdr_writer::__internal::{general, slow, word};

/// The bits of the upper halves of ymm and zmm 0 to 15 in what `xgetbv` says is in use.
const UPPER_HALVES: u8 = 0x44;

/// What the trampolines of an XRay program call in place of the general path, if the CPU allows it.
pub fn general_path() -> Option<usize> {
    const REPORTS_STATE_IN_USE: u32 = 4;
    let is_usable = super::is_linked()
        && is_x86_feature_detected!("avx")
        && __cpuid_count(0xd, 1).eax & REPORTS_STATE_IN_USE != 0;
    is_usable.then_some(thunk as *const () as usize)
}

/// Has the convention of [`general`].
#[unsafe(naked)]
unsafe extern "C" fn thunk() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "cmp esi, {diverted}",
        "jb {general}",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rdi, rsi, r8, r9, r10, r11, rax, rdx",
        "push \\register",
        ".endr",
        "mov ecx, 1",
        "xgetbv",
        "test al, {upper_halves}",
        "pop rdx",
        "pop rax",
        "jnz 2f",
        "sub rsp, 16 * 16",
        "and rsp, -16",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps [rsp + 16 * \\number], xmm\\number",
        ".endr",
        "mov rcx, rdi",
        "mov edi, eax",
        "call {slow}",
        "vzeroupper",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\number, [rsp + 16 * \\number]",
        ".endr",
        "lea rsp, [rbp - 48]",
        ".irp register, r11, r10, r9, r8, rsi, rdi",
        "pop \\register",
        ".endr",
        ".cfi_remember_state",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_restore_state",
        "2: leave",
        ".cfi_def_cfa rsp, 8",
        "jmp {general}",
        ".cfi_endproc",
        diverted = const word::DIVERTED as i32,
        upper_halves = const UPPER_HALVES,
        general = sym general,
        slow = sym slow,
    );
}
