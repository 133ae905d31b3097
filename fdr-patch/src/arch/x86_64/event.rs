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

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;

use fdr_core::sled_map::Kind;
use fdr_writer::interface::machine_code::{Trampolines, call_preserving};

use super::bytes::{self, BELOW_RED_ZONE, CALL, RET};

const RED_ZONE: usize = Trampolines::RED_ZONE;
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
    let wanted = if kind == Kind::TypedEvent { [RDI, RSI, RDX] } else { [NO_REGISTER, RDI, RSI] };
    let mut found = wanted;
    loop {
        body = match *body {
            [CALL, ..] => return Some(found),
            [0x50..=0x57, ..] => &body[1..],
            [0x0f, 0x1f, 0x40, _, ..] => &body[4..],
            [prefix @ (0x48 | 0x4c), 0x89, registers @ 0xc0..=0xff, ..] => {
                let operand = wanted.iter().position(|&register| register == registers & 7)?;
                found[operand] = registers >> 3 & 7 | (prefix & 4) << 1;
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
    let Some([CALL, offset @ ..]) = bytes_at(end - 5) else { return false };
    let target = end.wrapping_add_signed(i32::from_le_bytes(offset) as isize);
    bytes_at(target).is_some_and(|[first, ..]| first != RET)
}

/// Whether the sled is one that we can turn on.
pub fn is_known(kind: Kind, code: &[AtomicU8]) -> bool {
    let [_, _, body @ ..] = bytes::load::<22>(code);
    body.starts_with(&BELOW_RED_ZONE) || operands(kind, &body).is_some()
}

/// Carries out one of the steps of a change, as for any other sled.
///
/// # Safety
///
/// `code` must be such a sled, writable and at an even address.
pub unsafe fn step(step: usize, kind: Kind, code: &[AtomicU8], on: bool, thunk: usize) {
    let body_len = len(kind) as u8 - 2;
    let [_, _, body @ ..] = bytes::load::<22>(code);
    match (step, operands(kind, &body)) {
        // A body that we have written has no operands to find, and is never written again.
        (1, Some([first, second, third])) if on => {
            let call = bytes::call(code.as_ptr() as usize + CALL_END, thunk);
            let end = [0xeb, body_len - 12, first, second, third];
            bytes::store(&code[2..], [BELOW_RED_ZONE, call, end].as_flattened());
        }
        // SAFETY: the caller's promise.
        (3, _) => unsafe {
            bytes::store_head(code, if on { [0x66, 0x90] } else { [0xeb, body_len] })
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

/// What the program has passed at an event sled.
pub struct Event {
    /// The sled's address.
    pub sled: usize,
    /// Its type, if it has one.
    pub kind: Option<usize>,
    pub payload: usize,
    pub size: usize,
}

static HANDLER: OnceLock<fn(&Event)> = OnceLock::new();

/// Names the function that serves event sleds, with every register saved. Only the first call counts.
pub fn on_event(handler: fn(&Event)) {
    HANDLER.get_or_init(|| handler);
}

extern "C" fn record(saved: &Saved) {
    // SAFETY: the thunk is called only from a body that `step` wrote, and returns to its last five bytes.
    let [_, _, kind, pointer, size] = unsafe { *saved.returns_to };
    let value = |register: u8| match register {
        RSP => Some(&raw const *saved as usize + size_of::<Saved>() + RED_ZONE),
        _ => saved.registers.get(usize::from(register)).copied(),
    };
    if let Some(handler) = HANDLER.get() {
        handler(&Event {
            sled: saved.returns_to as usize - CALL_END,
            kind: value(kind),
            payload: value(pointer).unwrap_or(0),
            size: value(size).unwrap_or(0),
        });
    }
}
