//! Knows the functions that rustc makes of an `async fn`: the one that resumes its coroutine, and the one that makes it.
//!
//! The first starts by branching on a byte of the coroutine, and panics if that says that it has returned. So this runs
//! the start of a function with that value for any byte that an argument points at, and sees where it ends up.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use fdr_writer::interface::sources::StatePlace;
use iced_x86::{
    ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::code::{Code, target};
use crate::elf::contents::Pointers;

/// The state of a coroutine that has returned.
const RETURNED: u64 = 1;
/// The instructions that are run at most.
const MOST_STEPS: usize = 400;
const ARGUMENTS: [Register; 3] = [Register::RDI, Register::RSI, Register::RDX];

#[derive(Clone, Copy)]
enum Value {
    /// The register for an argument, plus an offset.
    Argument(u8, u64),
    /// With the state that it has been worked out from, if any.
    Number(u64, Option<StatePlace>),
}

struct Machine<'a, 'data> {
    code: &'a mut Code<'data>,
    pointers: &'a Pointers,
    registers: HashMap<Register, Value>,
    /// What has been stored in the frame, by register and displacement.
    slots: HashMap<(Register, u64), Value>,
    /// What the flags were last set by comparing.
    compared: Option<(Value, Value)>,
    /// The state that has decided a branch.
    decided_by: Option<StatePlace>,
    info: InstructionInfoFactory,
}

fn sum(one: Value, other: Value, scale: u64) -> Option<Value> {
    match (one, other) {
        (Value::Number(one, from), Value::Number(other, or_from)) => {
            Some(Value::Number(one.wrapping_add(other.wrapping_mul(scale)), from.or(or_from)))
        }
        (Value::Argument(index, offset), Value::Number(more, None)) => {
            Some(Value::Argument(index, offset.wrapping_add(more.wrapping_mul(scale))))
        }
        _ => None,
    }
}

fn slot(instruction: &Instruction) -> Option<(Register, u64)> {
    let is_in_frame =
        [Register::RSP, Register::RBP, Register::RBX].contains(&instruction.memory_base());
    (is_in_frame && instruction.memory_index() == Register::None)
        .then(|| (instruction.memory_base(), instruction.memory_displacement64()))
}

impl Machine<'_, '_> {
    fn register(&self, register: Register) -> Option<Value> {
        match register {
            Register::None | Register::RIP => Some(Value::Number(0, None)),
            _ => self.registers.get(&register.full_register()).copied(),
        }
    }

    fn address(&self, instruction: &Instruction) -> Option<Value> {
        let displacement = Value::Number(instruction.memory_displacement64(), None);
        let based = sum(self.register(instruction.memory_base())?, displacement, 1)?;
        sum(
            based,
            self.register(instruction.memory_index())?,
            instruction.memory_index_scale().into(),
        )
    }

    fn load(&self, instruction: &Instruction) -> Option<Value> {
        let Some(address) = self.address(instruction) else {
            return self.slots.get(&slot(instruction)?).copied();
        };
        match (address, instruction.memory_size().size()) {
            (Value::Argument(argument, offset), 1) => Some(Value::Number(
                RETURNED,
                Some(StatePlace { argument, offset: offset.try_into().ok()? }),
            )),
            // An entry of a jump table.
            (Value::Number(address, from), 4) => {
                let entry = i32::from_le_bytes(*self.code.contents.from(address).first_chunk()?);
                Some(Value::Number(i64::from(entry).cast_unsigned(), from))
            }
            (Value::Number(address, from), 8) => {
                Some(Value::Number(self.pointers.at(address, &self.code.contents)?, from))
            }
            _ => None,
        }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<Value> {
        match instruction.op_kind(index) {
            OpKind::Register => self.register(instruction.op_register(index)),
            OpKind::Memory => self.load(instruction),
            OpKind::NearBranch64 => Some(Value::Number(target(instruction)?, None)),
            _ => Some(Value::Number(instruction.try_immediate(index).ok()?, None)),
        }
    }

    /// Runs an instruction that is no branch.
    fn run(&mut self, instruction: &Instruction) {
        let operand = |index| {
            if index < instruction.op_count() { self.operand(instruction, index) } else { None }
        };
        let (first, second, zero) = (operand(0), operand(1), Value::Number(0, None));
        let result = match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsxd => second,
            Mnemonic::Lea => self.address(instruction),
            Mnemonic::Add => first.zip(second).and_then(|(first, second)| sum(first, second, 1)),
            Mnemonic::Sub => {
                first.zip(second).and_then(|(first, second)| sum(first, second, u64::MAX))
            }
            _ => None,
        };
        if instruction.rflags_modified() != 0 {
            let tests_itself = instruction.op1_kind() == OpKind::Register
                && instruction.op0_register() == instruction.op1_register();
            self.compared = match instruction.mnemonic() {
                Mnemonic::Cmp | Mnemonic::Sub => first.zip(second),
                Mnemonic::Test if tests_itself => first.zip(Some(zero)),
                _ => None,
            };
        }
        let info = self.info.info(instruction);
        let writes = |access| {
            !matches!(
                access,
                OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
            )
        };
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            let register = used.register().full_register();
            self.registers.remove(&register);
            self.slots.retain(|&(base, _), _| base != register);
        }
        if !writes(info.op0_access()) {
            return;
        }
        match (instruction.op0_kind(), slot(instruction), result) {
            (OpKind::Register, _, Some(value)) => {
                _ = self.registers.insert(instruction.op0_register().full_register(), value)
            }
            (OpKind::Memory, Some(slot), Some(value)) => _ = self.slots.insert(slot, value),
            (OpKind::Memory, Some(slot), None) => _ = self.slots.remove(&slot),
            _ => {}
        }
    }

    /// Takes a number that decides a branch. Nothing unless all such come from one state.
    fn decide_by(&mut self, value: Value) -> Option<u64> {
        let Value::Number(number, from) = value else { return None };
        if let Some(from) = from
            && *self.decided_by.get_or_insert(from) != from
        {
            return None;
        }
        Some(number)
    }

    fn is_taken(&mut self, branch: &Instruction) -> Option<bool> {
        // The loop that probes the pages of a large frame.
        if self.compared.is_none() && target(branch)? < branch.ip() {
            return Some(false);
        }
        let (left, right) = self.compared?;
        let order = self.decide_by(left)?.cast_signed().cmp(&self.decide_by(right)?.cast_signed());
        match branch.condition_code() {
            ConditionCode::e => Some(order.is_eq()),
            ConditionCode::ne => Some(order.is_ne()),
            ConditionCode::a | ConditionCode::g => Some(order.is_gt()),
            ConditionCode::ae | ConditionCode::ge => Some(order.is_ge()),
            ConditionCode::b | ConditionCode::l => Some(order.is_lt()),
            ConditionCode::be | ConditionCode::le => Some(order.is_le()),
            _ => None,
        }
    }
}

/// Where the function at `address` finds the state of the coroutine that it resumes, if it resumes one. `panics` are the
/// functions that say that one was resumed after its end.
pub fn state_place(
    code: &mut Code<'_>,
    pointers: &Pointers,
    mut address: u64,
    panics: &[u64],
) -> Option<StatePlace> {
    let registers = (0..)
        .zip(ARGUMENTS)
        .map(|(index, register)| (register, Value::Argument(index, 0)))
        .collect();
    let info = InstructionInfoFactory::new();
    let mut machine = Machine {
        code,
        pointers,
        registers,
        slots: HashMap::new(),
        compared: None,
        decided_by: None,
        info,
    };
    for _ in 0..MOST_STEPS {
        let instruction = machine.code.at(address)?;
        address = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Next => machine.run(&instruction),
            FlowControl::ConditionalBranch => {
                if machine.is_taken(&instruction)? {
                    address = target(&instruction)?;
                }
            }
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                address = machine.decide_by(machine.operand(&instruction, 0)?)?;
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                let Value::Number(callee, _) = machine.operand(&instruction, 0)? else {
                    return None;
                };
                return if panics.contains(&callee) { machine.decided_by } else { None };
            }
            _ => return None,
        }
    }
    None
}

/// Whether the function at `addresses` calls nothing between storing the state and returning, as one that resumes a
/// coroutine does. A closure that owns a future and polls it inline starts like one, but may have freed it by then.
pub fn stores_state_last(code: &mut Code<'_>, addresses: Range<u64>, place: StatePlace) -> bool {
    let Some(instructions) = code.sweep(addresses) else { return false };
    let offset = u64::from(place.offset);
    let points_at_state = instructions
        .iter()
        .any(|one| one.mnemonic() == Mnemonic::Lea && one.memory_displacement64() == offset);
    let stores_state = |one: &Instruction| {
        let (start, size) = (one.memory_displacement64(), one.memory_size().size() as u64);
        let is_store = one.op0_kind() == OpKind::Memory
            && !matches!(one.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
            && one.flow_control() == FlowControl::Next;
        is_store
            && one.memory_base() != Register::RSP
            && (offset.wrapping_sub(start) < size || points_at_state && (start, size) == (0, 1))
    };
    let callee = |call: &Instruction| {
        target(call).or(call.is_ip_rel_memory_operand().then(|| call.ip_rel_memory_address()))
    };
    // The function's last call has nothing to return to, and neither has another of the same callee.
    let last = instructions
        .iter()
        .rfind(|one| !matches!(one.mnemonic(), Mnemonic::Int3 | Mnemonic::Ud2 | Mnemonic::Nop));
    let endless = last.filter(|one| is_call(one)).and_then(callee);
    // By address, the instructions that may run just before the one there.
    let mut before = HashMap::<u64, Vec<&Instruction>>::new();
    for one in &instructions {
        let flow = one.flow_control();
        if matches!(flow, FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch) {
            before.entry(one.near_branch64()).or_default().push(one);
        }
        let goes_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
        if goes_on || is_call(one) && (endless.is_none() || callee(one) != endless) {
            before.entry(one.next_ip()).or_default().push(one);
        }
    }
    let mut todo =
        Vec::from_iter(instructions.iter().filter(|one| one.flow_control() == FlowControl::Return));
    let mut seen = HashSet::new();
    while let Some(one) = todo.pop() {
        if is_call(one) {
            return false;
        }
        if !stores_state(one) && seen.insert(one.ip()) {
            todo.extend(before.get(&one.ip()).into_iter().flatten());
        }
    }
    true
}

fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

/// Whether the code at `addresses` only moves values: it decides nothing, and refers to nothing but the slots of `copiers`.
pub fn only_moves(code: &mut Code<'_>, addresses: Range<u64>, copiers: &[u64]) -> bool {
    let is_plain = |instruction: &Instruction| match instruction.flow_control() {
        _ if instruction.is_ip_rel_memory_operand() => {
            copiers.contains(&instruction.ip_rel_memory_address())
        }
        FlowControl::Next | FlowControl::Return => true,
        FlowControl::IndirectCall => instruction.op0_kind() == OpKind::Register,
        FlowControl::UnconditionalBranch => {
            target(instruction).is_some_and(|to| addresses.contains(&to))
        }
        // The loop that probes the pages of a large frame.
        FlowControl::ConditionalBranch => {
            target(instruction).is_some_and(|to| to < instruction.ip())
        }
        _ => false,
    };
    let Some(instructions) = code.sweep(addresses.clone()) else { return false };
    let calls = instructions.iter().any(|one| one.flow_control() == FlowControl::IndirectCall);
    instructions.iter().all(is_plain)
        && (!calls || instructions.iter().any(Instruction::is_ip_rel_memory_operand))
}
