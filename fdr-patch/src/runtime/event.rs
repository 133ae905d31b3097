//! clang's sleds for `__xray_customevent` and `__xray_typedevent`.
//!
//! As compiled, such a sled is a jump over a body that pushes registers, moves the operands into
//! place one by one, and calls XRay. That body is not safe to run: under clang 14 its pushes can land
//! on live data below the stack pointer, and one move can overwrite the source of the next. So it is
//! only read, to learn where the operands are, and replaced:
//!
//! ```text
//! 48 8d 64 24 80   lea rsp, [rsp - 128]   step over the red zone
//! e8 rel32         call thunk             which returns with `ret 128`
//! eb nn            jmp end
//! tt pp ss         the registers of the type, the pointer and the size
//! ```

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use fdr_writer::__internal::{self as writer, Bytes, call_preserving};

use super::sled;
use crate::elf::map::Kind;

const RED_ZONE: usize = 128;
const STEP_OVER: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
/// Where in a sled the call of the thunk ends.
const CALL_END: usize = 12;
const NO_REGISTER: u8 = 0xff;
const RDX: u8 = 2;
const RSP: u8 = 4;
const RSI: u8 = 6;
const RDI: u8 = 7;

/// The length of an event sled, with its jump.
pub fn len(kind: Kind) -> usize {
    if kind == Kind::TypedEvent { 22 } else { 17 }
}

/// The registers of the type, the pointer and the size, from a body as compiled.
fn operands(kind: Kind, mut body: &[u8]) -> Option<[u8; 3]> {
    let places = if kind == Kind::TypedEvent { [RDI, RSI, RDX] } else { [NO_REGISTER, RDI, RSI] };
    let mut sources = places;
    loop {
        body = match *body {
            [0xe8, ..] => return Some(sources),
            [0x50..=0x57, ..] => &body[1..],
            [0x0f, 0x1f, 0x40, _, ..] => &body[4..],
            [prefix @ (0x48 | 0x4c), 0x89, registers @ 0xc0..=0xff, ..] => {
                sources[places.iter().position(|&place| place == registers & 7)?] =
                    registers >> 3 & 7 | (prefix & 4) << 1;
                &body[3..]
            }
            _ => return None,
        };
    }
}

/// Whether the sled at `address`, as compiled, calls XRay's runtime and not the `ret` that `fdr cc`
/// links in its place.
pub fn calls_xray(kind: Kind, address: usize, bytes_at: impl Fn(usize) -> Option<[u8; 5]>) -> bool {
    let pops = if kind == Kind::TypedEvent { 3 } else { 2 };
    let end = address + len(kind) - pops;
    let Some([0xe8, offset @ ..]) = bytes_at(end - 5) else { return false };
    let target = end.wrapping_add_signed(i32::from_le_bytes(offset) as isize);
    bytes_at(target).is_some_and(|[first, ..]| first != 0xc3)
}

/// Whether the sled is one that we can turn on.
pub fn is_known(kind: Kind, code: &[AtomicU8]) -> bool {
    let [_, _, body @ ..] = sled::load::<22>(code);
    body.starts_with(&STEP_OVER) || operands(kind, &body).is_some()
}

/// Carries out one of the steps of [`Change::step`](sled::Change::step) for an event sled.
///
/// # Safety
///
/// `code` must be such a sled, at `address`, writable and at an even address.
pub unsafe fn step(
    step: usize,
    kind: Kind,
    address: usize,
    code: &[AtomicU8],
    on: bool,
    thunk: usize,
) {
    let body_len = len(kind) as u8 - 2;
    let [_, _, body @ ..] = sled::load::<22>(code);
    match (step, operands(kind, &body)) {
        // A body that we have written has no operands to find, and is never written again.
        (1, Some([first, second, third])) if on => {
            let end = [0xeb, body_len - 12, first, second, third];
            let bytes =
                STEP_OVER.into_iter().chain(sled::call(address + CALL_END, thunk)).chain(end);
            code.iter().skip(2).zip(bytes).for_each(|(to, from)| to.store(from, Relaxed));
        }
        // SAFETY: the caller's promise.
        (3, _) => unsafe {
            sled::store_head(code, if on { [0x66, 0x90] } else { [0xeb, body_len] })
        },
        _ => {}
    }
}

/// A jump to the thunk that works from anywhere.
pub fn far_jump() -> [u8; 14] {
    let mut jump = [0xff, 0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    jump[6..].copy_from_slice(&(thunk as *const () as usize).to_le_bytes());
    jump
}

/// The stack as the thunk leaves it.
#[repr(C)]
struct Saved {
    /// By the number that instructions encode them with.
    registers: [usize; 16],
    flags: usize,
    returns_to: *const [u8; 5],
}

/// Keeps every register and the flags.
#[unsafe(naked)]
unsafe extern "C" fn thunk() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 8 + {red_zone}",
        ".cfi_offset rip, -8 - {red_zone}",
        "pushfq",
        ".cfi_adjust_cfa_offset 8",
        ".irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rsp, rbx, rdx, rcx, rax",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, rsp",
        "lea rax, [rip + {record}]",
        "call {call_preserving}",
        "mov rax, [rsp]",
        "mov rcx, [rsp + 8]",
        "mov rdx, [rsp + 8 * 2]",
        "mov rdi, [rsp + 8 * 7]",
        "add rsp, 8 * 16",
        ".cfi_adjust_cfa_offset -8 * 16",
        "popfq",
        ".cfi_adjust_cfa_offset -8",
        "ret {red_zone}",
        ".cfi_endproc",
        record = sym record,
        call_preserving = sym call_preserving,
        red_zone = const RED_ZONE,
    );
}

extern "C" fn record(saved: &Saved) {
    // SAFETY: the thunk is called only from a body that `step` wrote, and returns to its last five bytes.
    let [_, _, kind, pointer, size] = unsafe { *saved.returns_to };
    let value = |register: u8| match register {
        RSP => Some(&raw const *saved as usize + size_of::<Saved>() + RED_ZONE),
        _ => saved.registers.get(usize::from(register)).copied(),
    };
    let (kind, pointer, size) =
        (value(kind), value(pointer).unwrap_or(0), value(size).unwrap_or(0));
    if !super::xray::event(saved.returns_to as usize - CALL_END, kind, pointer, size) {
        return;
    }
    let kind = kind.map_or(0, |kind| u64::from(kind as u16) + 1);
    // SAFETY: the program says that this is its payload.
    unsafe { emit(kind, pointer as *const u8, size) };
}

/// Records an event from C, given an Event record's value.
///
/// # Safety
///
/// `payload` must be null or point to `size` bytes, if that is few enough to be recorded.
pub unsafe fn emit(value: u64, payload: *const u8, size: usize) {
    /// Stands in for a payload that is too large, so that it is counted as lost and never read.
    static TOO_LARGE: [u8; fdr_core::record::MAX_PAYLOAD] = [0; _];
    let bytes: &[u8] = match size {
        _ if payload.is_null() => &[],
        fdr_core::record::MAX_PAYLOAD.. => &TOO_LARGE,
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(payload, size) },
    };
    writer::runtime().inspect(|runtime| (runtime.event)(value, Bytes::new(bytes)));
}
