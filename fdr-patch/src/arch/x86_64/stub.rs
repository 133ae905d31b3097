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

use fdr_writer::interface::machine_code::Trampolines;

use super::bytes::{self, ABOVE_RED_ZONE, BELOW_RED_ZONE, DROP_WORD, JUMP_TO_DROPPED_WORD, RET};
use super::plan::{Form, LONGEST_PUSH};
use super::target::SLED_LEN;
use super::trampolines::Targets;

pub const LEN: usize = 40;
const TEST: usize = LONGEST_PUSH;
/// Where in a stub its site word is.
pub const WORD: usize = TEST + 2;
const CALL_END: usize = WORD + 4 + 5;
/// The last byte holds the [`Shape`].
const SHAPE: usize = LEN - 1;

const _: () = assert!(WORD.is_multiple_of(4) && LEN.is_multiple_of(4));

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
pub fn original(start: usize, address: usize) -> Option<usize> {
    let offset = (address - start) % LEN;
    // SAFETY: the unwinder asks about a stub that a thread is in, so its object is loaded.
    let shape = unsafe { ((address - offset + SHAPE) as *const u8).read() };
    Some(&raw const fdr_stub_originals as usize + usize::from(shape).min(2) * LEN + offset)
}

/// Where in its stub a sled jumps to.
pub fn start(form: Form) -> usize {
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
pub fn encode(form: Form, at: usize, sled: usize, bias: usize, targets: &Targets) -> [u8; LEN] {
    let back = sled + SLED_LEN;
    let jump_after = |before: usize, to: usize| bytes::jump(at + CALL_END + before + 5, to);
    let (shape, before, after): (_, Vec<u8>, Vec<u8>) = match form {
        Form::Exit => (Shape::Flat, vec![], vec![RET]),
        Form::Entry | Form::BeforeReturn | Form::Tail | Form::Event => {
            (Shape::Flat, vec![], jump_after(0, back).into())
        }
        Form::TailIf { condition, target } => {
            let [a, b, c, d] = bytes::displacement(at + TEST, back);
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
    let call = bytes::call(at + CALL_END, targets.of(form));
    let code = [&before[..], &over_word, &[0; 4], &call, &after].concat();
    let mut stub = [0xcc; LEN];
    stub[start(form)..][..code.len()].copy_from_slice(&code);
    stub[SHAPE] = shape as u8;
    stub
}

#[cfg(test)]
mod tests {
    use iced_x86::Mnemonic::{Call, Jmp, Jne, Lea, Push, Ret, Test};
    use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

    use super::*;

    const AT: usize = 0x30_0000;
    const SLED: usize = 0x40_1000;
    const BACK: u64 = (SLED + SLED_LEN) as u64;

    /// The instructions that a thread runs in a stub, if it takes no conditional jump.
    fn path(form: Form) -> Vec<Instruction> {
        let targets = Targets::made_up(0x3f_f000);
        let stub = encode(form, AT, SLED, 0x10_0000, &targets);
        let (mut path, mut offset) = (Vec::new(), start(form));
        loop {
            let ip = (AT + offset) as u64;
            let next = Decoder::with_ip(64, &stub[offset..], ip, DecoderOptions::NONE).decode();
            path.push(next);
            offset = match next.flow_control() {
                FlowControl::UnconditionalBranch if next.is_jmp_short() => {
                    next.near_branch64() as usize - AT
                }
                FlowControl::Next | FlowControl::ConditionalBranch => offset + next.len(),
                FlowControl::Call => {
                    assert_eq!(next.near_branch64(), targets.of(form) as u64);
                    assert_eq!(offset + next.len() - 9, WORD);
                    offset + next.len()
                }
                _ => return path,
            };
        }
    }

    #[test]
    fn each_form_records_and_goes_where_the_sled_went() {
        let push = fdr_core::nul_padded(&[0xff, 0x74, 0x24, 0xf0]);
        for (form, expected, targets) in [
            (Form::Exit, &[Test, Call, Ret][..], [0, 0]),
            (Form::Tail, &[Test, Call, Jmp], [0, BACK]),
            (
                Form::TailIf { condition: 4, target: 0x50 },
                &[Jne, Test, Call, Jmp],
                [BACK, 0x10_0050],
            ),
            (Form::TailFromMemory { push, len: 4 }, &[Push, Test, Call, Lea, Jmp], [0, 0]),
            (Form::EntryOverRedZone, &[Lea, Test, Call, Lea, Jmp], [0, BACK]),
            (Form::EntryKeepingFlags, &[Lea, Jmp, Call, Lea, Jmp], [0, BACK]),
        ] {
            let path = path(form);
            assert_eq!(path.iter().map(Instruction::mnemonic).collect::<Vec<_>>(), expected);
            assert_eq!(
                [path[0], path[path.len() - 1]].map(|jump| jump.near_branch_target()),
                targets
            );
        }
    }
}
