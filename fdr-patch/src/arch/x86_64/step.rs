//! An instruction as the search for detours sees it, which knows no CPU.

use std::ops::Range;

use iced_x86::{Code as Opcode, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::code::{Code, STATUS_FLAGS, stack_change, target};
use super::plan::as_push;
use super::target::LONGEST_SITE;

/// Where a thread goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// To the next one, if any thread comes here at all.
    Padding,
    /// To a function, which a direct call names, and perhaps back.
    Call(Option<u64>),
    Jump(u64),
    /// There or to the next one.
    Branch(u64),
    IndirectJump,
    Return,
    /// Nowhere, unless a signal handler helps it on.
    Trap,
    /// Somewhere that no compiler leads: a far jump, or a return that pops its arguments.
    Other,
}

/// An address that an instruction holds, other than to jump there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    None,
    /// It computes the address.
    Names(u64),
    /// It reads or writes there.
    Accesses(u64),
    /// It has a constant, which is an address only in a file that is loaded at a fixed place.
    Constant(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub reference: Reference,
    pub reads_flags: bool,
    pub moves_stack_pointer: bool,
    /// Whether it names memory below the stack pointer.
    pub uses_red_zone: bool,
}

impl Step {
    /// Whether a thread that runs it comes straight to the next one, or jumps.
    pub fn falls_through(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Padding | Flow::Branch(_))
    }
}

#[inline]
fn flow(instruction: &Instruction) -> Flow {
    let direct = |flow: fn(u64) -> Flow| target(instruction).map_or(Flow::Other, flow);
    match instruction.flow_control() {
        FlowControl::Next => match instruction.mnemonic() {
            Mnemonic::Nop => Flow::Padding,
            Mnemonic::Hlt => Flow::Trap,
            _ => Flow::Next,
        },
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(target(instruction)),
        FlowControl::UnconditionalBranch => direct(Flow::Jump),
        FlowControl::ConditionalBranch => direct(Flow::Branch),
        FlowControl::XbeginXabortXend => target(instruction).map_or(Flow::Next, Flow::Branch),
        FlowControl::IndirectBranch if instruction.code() == Opcode::Jmp_rm64 => Flow::IndirectJump,
        FlowControl::Return if instruction.code() == Opcode::Retnq => Flow::Return,
        FlowControl::Interrupt if instruction.code() == Opcode::Int3 => Flow::Padding,
        FlowControl::Interrupt => Flow::Call(None),
        FlowControl::Exception => Flow::Trap,
        FlowControl::IndirectBranch | FlowControl::Return => Flow::Other,
    }
}

#[inline]
fn reference(instruction: &Instruction) -> Reference {
    let address = instruction.memory_displacement64();
    match (instruction.memory_base(), instruction.code()) {
        (Register::RIP, Opcode::Lea_r64_m) => Reference::Names(address),
        (Register::RIP, _) => Reference::Accesses(address),
        (_, Opcode::Mov_r32_imm32 | Opcode::Mov_rm64_imm32 | Opcode::Mov_r64_imm64) => {
            Reference::Constant(instruction.immediate(1))
        }
        (Register::None, _) if instruction.memory_index_scale() == 8 => {
            Reference::Constant(address)
        }
        _ => Reference::None,
    }
}

#[inline]
fn describe(instruction: &Instruction) -> Step {
    let flow = flow(instruction);
    let is_below = (instruction.memory_displacement64() as i64) < 0;
    Step {
        address: instruction.ip(),
        end: instruction.next_ip(),
        flow,
        reference: reference(instruction),
        reads_flags: instruction.rflags_read() & STATUS_FLAGS != 0
            && instruction.code() != Opcode::Syscall,
        moves_stack_pointer: flow == Flow::Next
            && (instruction.is_stack_instruction() || instruction.op0_register() == Register::RSP)
            && stack_change(instruction) != Some(0),
        uses_red_zone: instruction.memory_base() == Register::RSP && is_below,
    }
}

/// Visits the instructions of `addresses` until one is invalid. Says whether they fill it exactly.
#[inline]
pub fn sweep(code: &mut Code<'_>, addresses: Range<u64>, mut visit: impl FnMut(&Step)) -> bool {
    let Some(mut instruction) = code.at(addresses.start) else { return false };
    while !instruction.is_invalid() && instruction.next_ip() <= addresses.end {
        visit(&describe(&instruction));
        if instruction.next_ip() == addresses.end {
            return true;
        }
        code.next(&mut instruction);
    }
    false
}

/// The instruction at `address`, if it does the same in a stub.
pub fn movable(code: &mut Code<'_>, address: u64) -> Option<Step> {
    let instruction = code.at(address)?;
    let is_movable = match instruction.flow_control() {
        FlowControl::Next => {
            instruction.memory_base() != Register::EIP
                && !matches!(instruction.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Hlt)
        }
        FlowControl::UnconditionalBranch => target(&instruction).is_some(),
        FlowControl::ConditionalBranch => {
            instruction.is_jcc_short_or_near() && target(&instruction).is_some()
        }
        FlowControl::IndirectBranch => {
            let bytes = code.contents.from(address).get(..instruction.len())?;
            instruction.code() == Opcode::Jmp_rm64 && as_push(bytes).is_some()
        }
        FlowControl::Return => instruction.code() == Opcode::Retnq,
        _ => false,
    };
    is_movable.then(|| describe(&instruction))
}

/// A call that a function makes before it does anything that could keep it from that.
pub struct FirstCall {
    pub addresses: Range<u64>,
    /// What the function has taken of the stack by then.
    pub frame_len: u32,
}

/// That of the function whose first instruction is at `address`, if it comes at once and can be made to call a
/// stub with the same return address.
pub fn first_call(code: &mut Code<'_>, mut address: u64) -> Option<FirstCall> {
    const MOST_BEFORE: usize = 4;
    /// What the trampoline's 128 bytes leave beside the return address.
    const LONGEST_FRAME: u32 = 120;
    let mut frame_len = 0;
    for _ in 0..=MOST_BEFORE {
        let instruction = code.at(address)?;
        if matches!(flow(&instruction), Flow::Next | Flow::Padding) {
            frame_len -= stack_change(&instruction)?;
            address = instruction.next_ip();
            continue;
        }
        let is_plain = match instruction.code() {
            Opcode::Call_rel32_64 => instruction.len() <= LONGEST_SITE,
            Opcode::Call_rm64 => {
                instruction.memory_base() == Register::RIP && instruction.len() == LONGEST_SITE
            }
            _ => false,
        };
        if target(&instruction).is_some_and(|callee| reads_flags(code, callee)) {
            return None;
        }
        let frame_len = u32::try_from(frame_len).ok()?;
        let fits = is_plain && frame_len <= LONGEST_FRAME && frame_len.is_multiple_of(8);
        return fits.then_some(FirstCall { addresses: address..instruction.next_ip(), frame_len });
    }
    None
}

/// The first instruction of the function at `address` that a detour may replace. `endbr64` must stay.
pub fn after_landing(code: &Code<'_>, address: u64) -> u64 {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    if code.contents.from(address).starts_with(&ENDBR64) { address + 4 } else { address }
}

/// Whether the code from `address` on reads a status flag that it has not set, before it calls or returns.
pub fn reads_flags(code: &mut Code<'_>, mut address: u64) -> bool {
    const LONGEST: usize = 64;
    let mut unwritten = STATUS_FLAGS;
    for _ in 0..LONGEST {
        let Some(instruction) = code.at(address) else { break };
        // It reads them only to put them back.
        if instruction.code() == Opcode::Syscall {
            address = instruction.next_ip();
            continue;
        }
        if instruction.rflags_read() & unwritten != 0 {
            return true;
        }
        unwritten &= !instruction.rflags_modified();
        address = match flow(&instruction) {
            _ if unwritten == 0 => break,
            Flow::Next | Flow::Padding | Flow::Branch(_) => instruction.next_ip(),
            Flow::Jump(target) => target,
            _ => break,
        };
    }
    false
}

/// Where an indirect jump gets its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// From one word of the file's data, as for a function of another object.
    Variable,
    /// By adding two registers, as for a table of offsets.
    Sum,
    /// From a table of addresses at this place.
    Table(u64),
    /// From other memory.
    Memory,
    Unknown,
}

fn load(instruction: &Instruction) -> Lookup {
    match reference(instruction) {
        Reference::Accesses(_) => Lookup::Variable,
        Reference::Constant(table) => Lookup::Table(table),
        // It may have been computed elsewhere, and spilled.
        _ if instruction.memory_base() == Register::RSP => Lookup::Unknown,
        _ => Lookup::Memory,
    }
}

/// For the jump at `address`. `before` has the instructions that always run before it, the latest first.
pub fn lookup(code: &mut Code<'_>, address: u64, before: impl Iterator<Item = u64>) -> Lookup {
    let Some(jump) = code.at(address) else { return Lookup::Unknown };
    if jump.op0_kind() == OpKind::Memory {
        return load(&jump);
    }
    let mut register = jump.op0_register();
    for address in before {
        let Some(instruction) = code.at(address) else { break };
        let only_reads =
            matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Push);
        if only_reads || instruction.op0_register().full_register() != register {
            continue;
        }
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Mov, OpKind::Register) => register = instruction.op1_register(),
            (Mnemonic::Mov, OpKind::Memory) => return load(&instruction),
            (Mnemonic::Add, OpKind::Register) => return Lookup::Sum,
            (Mnemonic::Lea, _) if instruction.memory_index() != Register::None => {
                return Lookup::Sum;
            }
            _ => break,
        }
    }
    Lookup::Unknown
}

/// The targets outside `addresses` of the direct calls there, and those of the direct jumps.
pub fn ways_out(code: &mut Code<'_>, addresses: Range<u64>) -> (Vec<u64>, Vec<u64>) {
    let instructions = code.sweep(addresses.clone()).unwrap_or_default();
    let targets = |flow| {
        let own = instructions.iter().filter(|instruction| instruction.flow_control() == flow);
        own.filter_map(target).filter(|target| !addresses.contains(target)).collect()
    };
    (targets(FlowControl::Call), targets(FlowControl::UnconditionalBranch))
}
