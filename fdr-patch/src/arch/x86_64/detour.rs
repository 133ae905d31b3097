//! Encodes the stubs of detours: each records, runs the instructions that its jump has replaced, and jumps back.
//!
//! ```text
//! entry              PROBE; the instruction
//! entry at a call    lea rsp, down; PROBE; lea rsp, up; jmp callee
//! return, tail call  PROBE; the instruction
//! conditional tail   jncc over; PROBE; jmp target; over:
//! tail from memory   push operand; PROBE; lea rsp, [rsp + 8]; jmp [rsp - 8]
//! ```
//!
//! A *probe* is a sled inside a stub: `test eax, word; call trampoline` while it is on, and a jump over that
//! while it is off. Stubs are encoded to lie at address 0 beside the file's own addresses.

use iced_x86::{ConditionCode, FlowControl, Instruction, OpKind};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::bytes::{self, ABOVE_RED_ZONE, BELOW_RED_ZONE, DROP_WORD, JUMP, JUMP_TO_DROPPED_WORD};
use super::code::Code;
use super::plan::{Form, as_push};
use super::target::{FETCH_BLOCK, SLED_LEN};

/// The first bytes of a probe that is off. Its site word follows, and then its call.
pub(super) const PROBE_OFF: [u8; 2] = [0xeb, 0x09];
/// How much of a probe changes, by one store.
pub(super) const PROBE_FRONT: usize = 6;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Probe {
    /// Its offset among the stubs.
    pub offset: u32,
    /// An index into [`Probe::FORMS`].
    form: u32,
}

impl Probe {
    const FORMS: [Form; 5] = [
        Form::Entry,
        Form::EntryOverRedZone,
        Form::Exit,
        Form::Tail,
        Form::TailFromMemory { push: [0; _], len: 0 },
    ];
    const ENTRY: u32 = 0;
    const ENTRY_OVER_RED_ZONE: u32 = 1;
    const EXIT: u32 = 2;
    const TAIL: u32 = 3;
    const TAIL_AFTER_PUSH: u32 = 4;

    pub fn is_entry(&self) -> bool {
        self.form <= Probe::ENTRY_OVER_RED_ZONE
    }

    pub(super) fn form(&self) -> Form {
        Probe::FORMS[self.form as usize % Probe::FORMS.len()]
    }
}

/// A stretch of the stubs, up to the next one, with how to unwind from it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Piece {
    pub offset: u32,
    /// The address of the instruction before which the thread's state is as here. No code lies in the
    /// first bytes of a file, so a small number is instead how far the stack pointer is below that of a call.
    pub origin: u32,
}

impl Piece {
    const MOST_LOWERED: u32 = 128;

    pub fn lowered_by(&self) -> Option<u32> {
        (self.origin <= Piece::MOST_LOWERED).then_some(self.origin)
    }
}

/// The stubs of one object.
#[derive(Default)]
pub struct Stubs {
    pub code: Vec<u8>,
    /// The offsets of the displacements that lead into the object, and so depend on where the stubs lie.
    pub displacements: Vec<u32>,
    pub pieces: Vec<Piece>,
    pub probes: Vec<Probe>,
}

impl Stubs {
    pub fn offset(&self) -> u32 {
        self.code.len() as u32
    }

    fn begin_piece(&mut self, origin: u64) {
        self.pieces.push(Piece { offset: self.offset(), origin: origin as u32 });
    }

    fn probe(&mut self, form: u32, lowered_by: u32) {
        const NOPS: [&[u8]; PROBE_FRONT] = [
            &[],
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
        ];
        self.begin_piece(lowered_by.into());
        let left_in_block = FETCH_BLOCK as usize - self.code.len() % FETCH_BLOCK as usize;
        self.code.extend(NOPS.get(left_in_block).copied().unwrap_or_default());
        self.probes.push(Probe { offset: self.offset(), form });
        self.code.extend(PROBE_OFF);
        self.code.extend([0; SLED_LEN - PROBE_OFF.len()]);
    }

    /// Ends an instruction with the displacement to an address of the file.
    fn lead_to(&mut self, address: u64) {
        self.displacements.push(self.offset());
        self.code.extend(bytes::displacement(self.code.len() + 4, address as usize));
    }

    /// The opcode of a direct jump, in its long form.
    fn opcode_of(&mut self, jump: &Instruction) {
        match jump.condition_code() {
            ConditionCode::None => self.code.push(JUMP),
            _ => self.code.extend([0x0f, 0x80 | condition(jump)]),
        }
    }

    /// Records the entry of the function whose first instruction is at `address`.
    pub fn enter(&mut self, address: u64, keeps_red_zone: bool) {
        if keeps_red_zone {
            self.begin_piece(address);
            self.code.extend(BELOW_RED_ZONE);
            self.probe(Probe::ENTRY_OVER_RED_ZONE, Piece::MOST_LOWERED);
            self.code.extend(ABOVE_RED_ZONE);
        } else {
            self.probe(Probe::ENTRY, 0);
        }
    }

    /// Records a function's entry from its [first call](super::step::first_call), which is at `address` and
    /// calls this, and goes on to that call's target.
    pub fn enter_at_call(
        &mut self,
        code: &mut Code<'_>,
        address: u64,
        frame_len: u32,
    ) -> Option<()> {
        const MOVE_STACK_POINTER: [u8; 4] = [0x48, 0x8d, 0x64, 0x24];
        const JUMP_THROUGH_VARIABLE: [u8; 2] = [0xff, 0x25];
        let call = code.at(address)?;
        // The trampoline takes the function's return address to lie just so far above.
        let lowered_by = Piece::MOST_LOWERED - frame_len - 8;
        self.begin_piece(0);
        self.code.extend(MOVE_STACK_POINTER.into_iter().chain([(lowered_by as u8).wrapping_neg()]));
        self.probe(Probe::ENTRY_OVER_RED_ZONE, lowered_by);
        self.code.extend(MOVE_STACK_POINTER.into_iter().chain([lowered_by as u8]));
        self.begin_piece(0);
        if call.is_ip_rel_memory_operand() {
            self.code.extend(JUMP_THROUGH_VARIABLE);
            self.lead_to(call.memory_displacement64());
        } else {
            self.code.push(JUMP);
            self.lead_to(call.near_branch64());
        }
        Some(())
    }

    /// Does what the [movable](super::step::movable) instruction at `address` does.
    pub fn run(&mut self, code: &mut Code<'_>, address: u64) -> Option<()> {
        let instruction = code.at(address)?;
        self.begin_piece(address);
        if instruction.op0_kind() == OpKind::NearBranch64 {
            self.opcode_of(&instruction);
            self.lead_to(instruction.near_branch64());
            return Some(());
        }
        let start = self.code.len();
        self.code.extend(code.contents.from(address).get(..instruction.len())?);
        if instruction.is_ip_rel_memory_operand() {
            let field = start + code.displacement_offset(&instruction);
            let target = instruction.memory_displacement64() as usize;
            let displacement = bytes::displacement(self.code.len(), target);
            self.code[field..field + 4].copy_from_slice(&displacement);
            self.displacements.push(field as u32);
        }
        Some(())
    }

    /// The same for a return or a tail call, with its record.
    pub fn leave(&mut self, code: &mut Code<'_>, address: u64) -> Option<()> {
        let instruction = code.at(address)?;
        let reads_memory = instruction.op0_kind() == OpKind::Memory;
        match instruction.flow_control() {
            FlowControl::Return => self.probe(Probe::EXIT, 0),
            FlowControl::ConditionalBranch => {
                self.leave_if(&instruction);
                return Some(());
            }
            // The target may lie in the frame that has just been popped.
            _ if reads_memory && !instruction.is_ip_rel_memory_operand() => {
                return self.leave_through_memory(
                    address,
                    code.contents.from(address).get(..instruction.len())?,
                );
            }
            _ => self.probe(Probe::TAIL, 0),
        }
        self.run(code, address)
    }

    fn leave_if(&mut self, jump: &Instruction) {
        self.begin_piece(jump.ip());
        self.code.extend([0x70 | condition(jump) ^ 1, 0]);
        let start = self.code.len();
        self.probe(Probe::TAIL, 0);
        self.code.push(JUMP);
        self.lead_to(jump.near_branch64());
        self.code[start - 1] = (self.code.len() - start) as u8;
    }

    fn leave_through_memory(&mut self, address: u64, jump: &[u8]) -> Option<()> {
        let Form::TailFromMemory { push, len } = as_push(jump)? else { return None };
        self.begin_piece(address);
        self.code.extend(&push[..len.into()]);
        self.probe(Probe::TAIL_AFTER_PUSH, 8);
        self.code.extend(DROP_WORD);
        self.begin_piece(0);
        self.code.extend(JUMP_TO_DROPPED_WORD);
        Some(())
    }

    /// Sends the jump at `address`, which leads to its function's entry, past that entry's probe to `resume`.
    pub fn repeat(&mut self, code: &mut Code<'_>, address: u64, resume: u32) -> Option<()> {
        let jump = code.at(address)?;
        self.begin_piece(address);
        self.opcode_of(&jump);
        self.code.extend(bytes::displacement(self.code.len() + 4, resume as usize));
        Some(())
    }

    /// Goes on in the object, at `address`.
    pub fn go_back(&mut self, address: u64) {
        self.begin_piece(address);
        self.code.push(JUMP);
        self.lead_to(address);
    }
}

/// The four bits of a conditional jump's opcode.
fn condition(jump: &Instruction) -> u8 {
    jump.condition_code() as u8 - ConditionCode::o as u8
}
