//! A signal frame that the kernel did not make, and the code of the C library that goes with it.

use std::arch::x86_64::__cpuid_count;

use zerocopy::IntoBytes;

use super::registers::Registers;

/// `mov rax, SYS_rt_sigreturn; syscall`, to which the C library's signal handlers return.
pub const RESTORER: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// The set of registers that `ptrace` has the vector registers in.
pub const VECTORS: usize = 0x202;
/// More than any CPU has of those.
pub const MOST_VECTOR_BYTES: usize = 16 << 10;
/// The bytes of a frame below its vector registers. A frame starts 8 bytes above a multiple of 16.
pub const FRONT_LEN: usize = 504;
/// The stack pointer with which the restorer runs is this far above the frame.
pub const RETURN_ADDRESS_LEN: u64 = 8;

/// What `ptrace` gives, with the rounding and the masked exceptions that a program starts with.
pub fn with_default_controls(mut vectors: Vec<u8>) -> Option<Vec<u8>> {
    const X87: (usize, [u16; 2]) = (0, [0x037f, 0]);
    const SSE: (usize, [u16; 2]) = (24, [0x1f80, 0]);
    for (offset, control) in [X87, SSE] {
        vectors
            .get_mut(offset..offset + size_of_val(&control))?
            .copy_from_slice(control.as_bytes());
    }
    Some(vectors)
}

/// Makes what `ptrace` gives into what `rt_sigreturn` takes.
fn vectors_for_frame(vectors: &[u8]) -> Option<Vec<u8>> {
    const MAGICS: [u32; 2] = [0x4650_5853, 0x4650_5845];
    const DESCRIPTION: usize = 464;
    const HEADER: usize = 512;
    const SMALLEST: usize = 576;
    let features = u64::from_le_bytes(*vectors.get(HEADER..)?.first_chunk()?) | 0b11;
    // The kernel refuses more than the thread may use, and `ptrace` gives all that the CPU has.
    let end_of = |feature| {
        let place = __cpuid_count(0xd, feature);
        (place.ebx + place.eax) as usize
    };
    let in_use = (2..u64::BITS).filter(|feature| features >> feature & 1 != 0);
    let len = in_use.map(end_of).fold(SMALLEST, usize::max);
    let mut bytes = vectors.get(..len)?.to_vec();
    bytes.extend(MAGICS[1].as_bytes());
    let sizes = [MAGICS[0], bytes.len() as u32];
    let description = [sizes.as_bytes(), features.as_bytes(), (len as u32).as_bytes()].concat();
    bytes[DESCRIPTION..HEADER].fill(0);
    bytes[DESCRIPTION..][..description.len()].copy_from_slice(&description);
    Some(bytes)
}

/// The address and the bytes of a frame that ends below `top`, from which `restorer` leads to this state.
pub fn build(
    top: u64,
    restorer: u64,
    Registers(all): Registers,
    vectors: &[u8],
    mask: u64,
) -> Option<(u64, Vec<u8>)> {
    const HAS_VECTORS_AND_SEGMENT: u64 = 7;
    /// The kernel passes over a signal stack with these flags, and keeps the thread's.
    const NO_SIGNAL_STACK: u64 = 0x7fff;
    let vectors = vectors_for_frame(vectors)?;
    let vectors_at = top.checked_sub(vectors.len() as u64)? & !63;
    let head = [restorer, HAS_VECTORS_AND_SEGMENT, 0, 0, NO_SIGNAL_STACK, 0];
    let general = [
        all.r8, all.r9, all.r10, all.r11, all.r12, all.r13, all.r14, all.r15, all.rdi, all.rsi,
        all.rbp, all.rbx, all.rdx, all.rax, all.rcx, all.rsp, all.rip, all.eflags,
    ];
    let rest = [all.cs | all.ss << 48, 0, 0, 0, 0, vectors_at, 0, 0, 0, 0, 0, 0, 0, 0, mask];
    let mut bytes = [head.as_bytes(), general.as_bytes(), rest.as_bytes()].concat();
    bytes.resize(FRONT_LEN, 0);
    bytes.extend(vectors);
    Some((vectors_at.checked_sub(FRONT_LEN as u64)?, bytes))
}

/// The address of the word that says how far `errno` is from the thread pointer, given the code of
/// `__errno_location` at `address`.
pub fn errno_offset_at(code: &[u8], address: u64) -> Option<u64> {
    code.array_windows().take(16).zip(address..).find_map(|(instruction, at)| match *instruction {
        // mov rax, [rip + rel32]
        [0x48, 0x8b, 0x05, a, b, c, d] => (at + instruction.len() as u64)
            .checked_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    })
}
