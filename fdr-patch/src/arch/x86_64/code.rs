//! Decodes the instruction at any address of a file.

use std::ops::Range;

use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
    RflagsBits,
};

use crate::elf::Elf;
use crate::elf::contents::Contents;

pub const STATUS_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// A file's instructions.
pub struct Code<'a> {
    pub contents: Contents<'a>,
    /// Over the whole file, since making a decoder costs more than an instruction does.
    decoder: Decoder<'a>,
}

impl<'a> Code<'a> {
    pub fn new(elf: &Elf<'a>) -> Code<'a> {
        let decoder = Decoder::new(64, elf.data(), DecoderOptions::NONE);
        Code { contents: Contents::new(elf), decoder }
    }

    /// The instruction at `address`, unless that holds no code or no valid instruction.
    pub fn at(&mut self, address: u64) -> Option<Instruction> {
        let mut instruction = Instruction::default();
        self.decode(address, &mut instruction).copied()
    }

    /// The same in the caller's `room`. A copy of an instruction that has just been decoded takes as long as that has.
    #[inline]
    pub fn decode<'r>(
        &mut self,
        address: u64,
        room: &'r mut Instruction,
    ) -> Option<&'r Instruction> {
        self.decoder.set_position(self.contents.offset_of_code(address)?).ok()?;
        self.decoder.set_ip(address);
        self.decoder.decode_out(room);
        (!room.is_invalid()).then_some(room)
    }

    /// The instruction after the one that was decoded last, which is faster than naming its address.
    pub fn next(&mut self, instruction: &mut Instruction) {
        self.decoder.decode_out(instruction);
    }

    /// Where in the instruction that was decoded last its displacement lies.
    pub fn displacement_offset(&self, instruction: &Instruction) -> usize {
        self.decoder.get_constant_offsets(instruction).displacement_offset()
    }

    /// Every instruction in `addresses`, unless some bytes there are none.
    pub fn sweep(&mut self, addresses: Range<u64>) -> Option<Vec<Instruction>> {
        let mut instructions = Vec::new();
        let mut address = addresses.start;
        while address < addresses.end {
            let instruction = self.at(address)?;
            address = instruction.next_ip();
            instructions.push(instruction);
        }
        Some(instructions)
    }
}

/// Where a direct jump or call leads.
pub fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// What an instruction adds to the stack pointer, unless it sets it in some other way.
pub fn stack_change(instruction: &Instruction) -> Option<i64> {
    let names_rsp = instruction.op0_kind() == OpKind::Register
        && instruction.op0_register().full_register() == Register::RSP;
    if !names_rsp {
        let is_leave = instruction.mnemonic() == Mnemonic::Leave;
        return (!is_leave).then(|| instruction.stack_pointer_increment().into());
    }
    let is_from_rsp =
        instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None;
    match instruction.code() {
        Opcode::Add_rm64_imm8 | Opcode::Add_rm64_imm32 => Some(instruction.immediate(1) as i64),
        Opcode::Sub_rm64_imm8 | Opcode::Sub_rm64_imm32 => Some(-(instruction.immediate(1) as i64)),
        Opcode::Lea_r64_m if is_from_rsp => Some(instruction.memory_displacement64() as i64),
        Opcode::Cmp_r64_rm64 | Opcode::Cmp_rm64_r64 => Some(0),
        _ => None,
    }
}

/// Whether the function compares its stack pointer with the limit of a `-fsplit-stack` segment.
pub fn splits_stack(code: &mut Code<'_>, function: u64) -> bool {
    const LIMIT_IN_TCB: u64 = 0x70;
    let (mut address, mut room) = (function, Instruction::default());
    for _ in 0..6 {
        let Some(instruction) = code.decode(address, &mut room) else { break };
        address = match (instruction.flow_control(), instruction.mnemonic()) {
            (_, Mnemonic::Cmp) => {
                return instruction.segment_prefix() == Register::FS
                    && instruction.memory_displacement64() == LIMIT_IN_TCB;
            }
            (FlowControl::UnconditionalBranch, _) => instruction.near_branch64(),
            (FlowControl::Next, Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Endbr64) => {
                instruction.next_ip()
            }
            _ => break,
        };
    }
    false
}
