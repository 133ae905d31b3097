//! Stubs: the code of sleds that cannot call the recorder in place. Such a sled jumps to its stub.
//!
//! ```text
//!                    up to byte 10     10 to 21                          from 21
//! plain                                test eax, word; call trampoline   jmp back, or ret
//! conditional tail   jncc back         the same                          jmp target
//! tail from memory   push operand      the same                          lea rsp, [rsp + 8]; jmp [rsp - 8]
//! over the red zone  lea rsp, -128     the same, or jmp +4 for the test  lea rsp, [rsp + 128]; jmp back
//! ```
//!
//! Only the site word ever changes, by one aligned store. The three shapes of stack have an original
//! each in libfdr's own code, whose unwind table serves for every stub of that shape.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fdr_writer::__internal::Trampolines;

use super::code::{self, PAGE};
use super::{sled, unwind};
use crate::arch::SLED_LEN;
use crate::arch::plan::{Form, LONGEST_PUSH};

const LEN: usize = 40;
const TEST: usize = LONGEST_PUSH;
const WORD: usize = TEST + 2;
const CALL_END: usize = WORD + 4 + 5;
/// The last byte holds the [`Shape`].
const SHAPE: usize = LEN - 1;

const _: () = assert!(WORD.is_multiple_of(4) && LEN.is_multiple_of(4));

const BELOW_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
const ABOVE_RED_ZONE: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
const DROP_WORD: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x08];
/// No signal frame overwrites the red zone, where the target now lies.
const JUMP_TO_DROPPED_WORD: [u8; 5] = [0x3e, 0xff, 0x64, 0x24, 0xf8];

/// How a stub moves the stack pointer.
#[derive(Clone, Copy)]
enum Shape {
    Flat,
    Pushed,
    OverRedZone,
}

std::arch::global_asm!(
    ".macro FDR_STUB lowered, raised_after",
    ".cfi_startproc",
    ".skip {TEST}, 0xcc",
    ".cfi_def_cfa_offset 8 + \\lowered",
    ".skip {CALL_END} - {TEST} + \\raised_after, 0xcc",
    ".cfi_def_cfa_offset 8",
    ".skip {LEN} - {CALL_END} - \\raised_after, 0xcc",
    ".cfi_endproc",
    ".endm",
    ".pushsection .text.fdr_stubs, \"ax\", @progbits",
    ".globl fdr_stub_originals",
    ".hidden fdr_stub_originals",
    "fdr_stub_originals:",
    "FDR_STUB 0, 0",
    "FDR_STUB 8, {DROP_WORD}",
    "FDR_STUB {RED_ZONE}, {ABOVE_RED_ZONE}",
    ".popsection",
    LEN = const LEN,
    TEST = const TEST,
    CALL_END = const CALL_END,
    RED_ZONE = const Trampolines::RED_ZONE,
    DROP_WORD = const DROP_WORD.len(),
    ABOVE_RED_ZONE = const ABOVE_RED_ZONE.len(),
);

unsafe extern "C" {
    static fdr_stub_originals: [[u8; LEN]; 3];
}

/// The address in the originals that stands for `address` among the stubs from `start` on.
fn original(start: usize, address: usize) -> usize {
    let offset = (address - start) % LEN;
    // SAFETY: the unwinder asks about a stub that a thread is in, so its object is loaded.
    let shape = unsafe { ((address - offset + SHAPE) as *const u8).read() };
    &raw const fdr_stub_originals as usize + usize::from(shape).min(2) * LEN + offset
}

/// The trampoline that a sled of this form calls, from its stub or in place.
pub fn trampoline(form: Form, trampolines: &Trampolines) -> usize {
    match form {
        Form::Entry | Form::Event => trampolines.entry,
        Form::EntryOverRedZone => trampolines.entry_over_red_zone,
        Form::EntryKeepingFlags => trampolines.entry_keeping_flags,
        Form::TailKeepingFlags => trampolines.tail_keeping_flags,
        Form::Exit | Form::BeforeReturn => trampolines.exit,
        Form::Tail | Form::TailIf { .. } => trampolines.tail,
        Form::TailFromMemory { .. } => trampolines.tail_after_push,
    }
}

/// Whether a sled of this form cannot do without a stub.
pub fn is_needed(form: Form) -> bool {
    !matches!(form, Form::Entry | Form::Exit | Form::BeforeReturn | Form::Tail | Form::Event)
}

/// Where in its stub a sled jumps to.
fn start(form: Form) -> usize {
    TEST - match form {
        Form::EntryOverRedZone | Form::EntryKeepingFlags | Form::TailKeepingFlags => {
            BELOW_RED_ZONE.len()
        }
        Form::TailIf { .. } => 6,
        Form::TailFromMemory { len, .. } => len.into(),
        Form::Entry | Form::Exit | Form::BeforeReturn | Form::Tail | Form::Event => 0,
    }
}

/// The stub at `at` for the sled at `sled`, in an object that is loaded with `bias`.
fn encode(form: Form, at: usize, sled: usize, bias: usize, trampolines: &Trampolines) -> [u8; LEN] {
    let back = sled + SLED_LEN;
    let jump_after = |before: usize, to: usize| sled::jump(at + CALL_END + before + 5, to);
    let (shape, before, after): (_, Vec<u8>, Vec<u8>) = match form {
        Form::Exit => (Shape::Flat, vec![], vec![0xc3]),
        Form::Entry | Form::BeforeReturn | Form::Tail | Form::Event => {
            (Shape::Flat, vec![], jump_after(0, back).into())
        }
        Form::TailIf { condition, target } => {
            let [_, a, b, c, d] = sled::jump(at + TEST, back);
            let unless = vec![0x0f, 0x80 | condition ^ 1, a, b, c, d];
            (Shape::Flat, unless, jump_after(0, bias.wrapping_add(target as usize)).into())
        }
        Form::TailFromMemory { push, len } => {
            (Shape::Pushed, push[..len.into()].into(), [DROP_WORD, JUMP_TO_DROPPED_WORD].concat())
        }
        Form::EntryOverRedZone | Form::EntryKeepingFlags | Form::TailKeepingFlags => {
            let after = [&ABOVE_RED_ZONE[..], &jump_after(ABOVE_RED_ZONE.len(), back)].concat();
            (Shape::OverRedZone, BELOW_RED_ZONE.into(), after)
        }
    };
    let keeps_flags = matches!(form, Form::EntryKeepingFlags | Form::TailKeepingFlags);
    let over_word = if keeps_flags { [0xeb, 0x04] } else { [0x40, 0xa9] };
    let call = sled::call(at + CALL_END, trampoline(form, trampolines));
    let code = [&before[..], &over_word, &[0; 4], &call, &after].concat();
    let mut stub = [0xcc; LEN];
    stub[start(form)..][..code.len()].copy_from_slice(&code);
    stub[SHAPE] = shape as u8;
    stub
}

/// The stubs of one loaded object. They go when it does, and no thread can be in them then.
pub struct Stubs {
    pages: Range<usize>,
    _unwinding: unwind::Region,
}

impl Stubs {
    /// Makes a stub for each of `sleds`, given by its form and address, within reach of `near`.
    pub fn new(
        sleds: &[(Form, usize)],
        near: &Range<usize>,
        bias: usize,
        trampolines: &Trampolines,
    ) -> io::Result<Stubs> {
        let len = (sleds.len() * LEN).next_multiple_of(PAGE);
        let start = code::map_near(near, len)?;
        let pages = start..start + len;
        let stubs = Stubs { _unwinding: unwind::Region::add(pages.clone(), original), pages };
        for (at, &(form, sled)) in (start..).step_by(LEN).zip(sleds) {
            // SAFETY: the pages have just been mapped, writable, for us alone.
            unsafe { (at as *mut [u8; LEN]).write(encode(form, at, sled, bias, trampolines)) };
        }
        stubs.protect(0)?;
        Ok(stubs)
    }

    /// Where the sled of the stub with this index, which has this form, jumps to.
    pub fn start(&self, index: usize, form: Form) -> usize {
        self.pages.start + index * LEN + start(form)
    }

    /// Lets the stubs be read and run, and allows `more`. Signal-safe.
    pub fn protect(&self, more: i32) -> io::Result<()> {
        // SAFETY: threads only run these pages.
        unsafe { code::protect(self.pages.clone(), libc::PROT_READ | libc::PROT_EXEC | more) }
    }

    /// Changes a stub's site word. Signal-safe.
    ///
    /// # Safety
    ///
    /// The stubs must be writable, and one must have this index.
    pub unsafe fn set_word(&self, index: usize, site: u32) {
        // SAFETY: the caller's promise. The word is aligned.
        let word = unsafe { AtomicU32::from_ptr((self.pages.start + index * LEN + WORD) as _) };
        // Ordered by `synchronize_cores`.
        word.store(site, Relaxed);
    }
}

impl Drop for Stubs {
    fn drop(&mut self) {
        // SAFETY: the only code that leads here is gone.
        unsafe { code::unmap(self.pages.clone()) };
    }
}
