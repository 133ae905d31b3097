//! A detour in a running process: its stub's final bytes, and the jumps that lead there.

use std::arch::{asm, global_asm};

use super::bytes;
use super::detour::{PROBE_FRONT, PROBE_OFF, Probe};
use super::target::{FETCH_BLOCK, JUMP_LEN, LONGEST_SITE, SHORT_JUMP_LEN, SLED_LEN};
use super::trampolines::Targets;

global_asm!(
    ".pushsection .text.fdr_stubs, \"ax\", @progbits",
    ".globl fdr_lowered_originals",
    ".hidden fdr_lowered_originals",
    "fdr_lowered_originals:",
    ".cfi_startproc",
    ".rept 17",
    "int3",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    ".cfi_endproc",
    ".popsection",
);

/// An address whose unwind table says that the stack pointer lies this many bytes, up to 128, below a
/// return address.
pub fn original_lowered_by(bytes: u32) -> usize {
    unsafe extern "C" {
        static fdr_lowered_originals: u8;
    }
    &raw const fdr_lowered_originals as usize + bytes as usize / 8
}

/// Makes a copy of the stubs right for where it lies, beside an object that is loaded with `bias`.
pub fn link(
    stubs: &mut [u8],
    displacements: &[u32],
    probes: &[Probe],
    bias: usize,
    targets: &Targets,
) {
    let start = stubs.as_ptr() as usize;
    let shift = bias.wrapping_sub(start) as u32;
    for &offset in displacements {
        if let Some(field) = stubs[offset as usize..].first_chunk_mut() {
            *field = u32::from_le_bytes(*field).wrapping_add(shift).to_le_bytes();
        }
    }
    for probe in probes {
        let end = probe.offset as usize + SLED_LEN;
        let call = bytes::call(start + end, targets.of(probe.form()));
        stubs[end - call.len()..end].copy_from_slice(&call);
    }
}

/// What the front of a probe holds, to hand in `word` or to be off if that is zero.
///
/// A thread may be in the call of one that goes off, and finds no function in its word.
pub fn probe_front(word: u32, invalid: u32) -> [u8; PROBE_FRONT] {
    const TEST_EAX: [u8; 2] = [0x40, 0xa9];
    let ([first, second], word) = if word == 0 { (PROBE_OFF, invalid) } else { (TEST_EAX, word) };
    let [a, b, c, d] = word.to_le_bytes();
    [first, second, a, b, c, d]
}

/// A jump at `address` to `target`, in the first bytes.
pub fn jump(address: usize, target: usize) -> [u8; LONGEST_SITE] {
    fdr_core::nul_padded(&bytes::jump(address + JUMP_LEN as usize, target))
}

/// The same to a target nearby.
pub fn short_jump(address: usize, target: usize) -> [u8; LONGEST_SITE] {
    fdr_core::nul_padded(&[0xeb, target.wrapping_sub(address + SHORT_JUMP_LEN as usize) as u8])
}

/// A call that takes the place of one of `len` bytes, and so has its return address.
pub fn call(address: usize, len: usize, target: usize) -> [u8; LONGEST_SITE] {
    const IDLE_PREFIX: u8 = 0x67;
    let [a, b, c, d, e] = bytes::call(address + len, target);
    if len == LONGEST_SITE { [IDLE_PREFIX, a, b, c, d, e] } else { [a, b, c, d, e, 0] }
}

/// The bytes that a long jump at `address` would replace.
///
/// # Safety
///
/// They must be mapped.
pub unsafe fn load(address: usize) -> [u8; JUMP_LEN as usize] {
    // SAFETY: the caller's promise.
    bytes::load(unsafe { bytes::code(address, JUMP_LEN as usize) })
}

/// Where the long jump at `address` leads, if there is one.
///
/// # Safety
///
/// The bytes of one must be mapped.
pub unsafe fn jump_target(address: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    let [opcode, displacement @ ..] = unsafe { load(address) };
    let end = address + JUMP_LEN as usize;
    (opcode == bytes::JUMP)
        .then(|| end.wrapping_add_signed(i32::from_le_bytes(displacement) as isize))
}

/// Whether the code at `address` is `expected`.
///
/// # Safety
///
/// It must be mapped.
pub unsafe fn holds(address: usize, expected: &[u8]) -> bool {
    // SAFETY: the caller's promise.
    let found: [u8; 8] = bytes::load(unsafe { bytes::code(address, expected.len()) });
    found.starts_with(expected)
}

/// Writes up to eight bytes of code: by one store, unless they cross the end of a [`FETCH_BLOCK`].
///
/// # Safety
///
/// They must be writable, and no other thread may store to their block.
pub unsafe fn store(address: usize, new: &[u8]) {
    let block_end = (address + 1).next_multiple_of(FETCH_BLOCK as usize);
    if address + new.len() > block_end {
        // SAFETY: the caller's promise.
        return bytes::store(unsafe { bytes::code(address, new.len()) }, new);
    }
    let start = address.min(block_end - 8);
    // SAFETY: a block lies in one page. Rust has no atomic store that may be unaligned.
    unsafe {
        let mut word: [u8; 8] = bytes::load(bytes::code(start, 8));
        for (to, from) in word.iter_mut().skip(address - start).zip(new) {
            *to = *from;
        }
        asm!("mov [{}], {}", in(reg) start, in(reg) u64::from_le_bytes(word), options(nostack, preserves_flags));
    }
}
