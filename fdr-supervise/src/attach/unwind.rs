//! Finds the frames of a thread that stands still, by its objects' unwind tables. It guesses nothing, and ends
//! at code that has no table.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Value,
};

use super::arch::Unwinding;
use super::object::Object;
use super::target::Target;
use crate::process::Cached;

/// The thread waits meanwhile.
pub const MOST_FRAMES: usize = 1024;
/// The steps of one expression in a table.
const MOST_STEPS: u32 = 1000;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Frame {
    /// An address inside the instruction that it stands at.
    pub address: u64,
    pub stack_pointer: u64,
    /// Where its function starts, if that has a table.
    pub function: Option<u64>,
    /// If a signal has interrupted it: what its system call has given, had it made one.
    pub interrupted_with: Option<i64>,
    /// Whether it is the kernel's frame for a signal, and no call.
    pub is_for_signal: bool,
}

pub struct Unwound {
    /// The innermost first.
    pub frames: Vec<Frame>,
    /// Whether the last is the thread's first.
    pub is_whole: bool,
}

/// The table of one function.
struct Table<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a> Table<'a> {
    fn of(object: &'a Object, address: u64) -> Option<Table<'a>> {
        let index_at = object.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at);
        let index = EhFrameHdr::new(object.from(index_at)?, LittleEndian).parse(&bases, 8).ok()?;
        let section_at = index.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(section_at);
        let section = EhFrame::new(object.from(section_at)?, LittleEndian);
        let entry = index
            .table()?
            .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        Some(Table { section, bases, entry })
    }

    /// The address that an expression comes to, starting from `first`.
    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        first: Option<u64>,
        registers: &Unwinding,
        memory: &mut Cached<'_>,
    ) -> Option<u64> {
        let mut evaluation =
            expression.get(&self.section).ok()?.evaluation(self.entry.cie().encoding());
        evaluation.set_max_iterations(MOST_STEPS);
        if let Some(first) = first {
            evaluation.set_initial_value(first);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }

    /// The registers of the caller of a frame at `address`, and whether there is none.
    fn caller(
        &self,
        address: u64,
        registers: &Unwinding,
        context: &mut UnwindContext<usize>,
        memory: &mut Cached<'_>,
    ) -> Option<(Unwinding, bool)> {
        let row = self
            .entry
            .unwind_info_for_address(&self.section, &self.bases, context, address)
            .ok()?;
        let frame = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => {
                self.evaluate(expression, None, registers, memory)?
            }
        };
        let mut caller = *registers;
        caller.set(Unwinding::STACK_POINTER, Some(frame));
        caller.set(Unwinding::NEXT_INSTRUCTION, None);
        for (register, rule) in row.registers() {
            let value = match rule {
                RegisterRule::SameValue => registers.get(*register),
                RegisterRule::Register(other) => registers.get(*other),
                RegisterRule::Offset(offset) => memory.word(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Expression(expression) => self
                    .evaluate(expression, Some(frame), registers, memory)
                    .and_then(|at| memory.word(at)),
                RegisterRule::ValExpression(expression) => {
                    self.evaluate(expression, Some(frame), registers, memory)
                }
                _ => None,
            };
            caller.set(*register, value);
        }
        let is_first = matches!(
            row.register(Unwinding::NEXT_INSTRUCTION),
            None | Some(RegisterRule::Undefined)
        );
        Some((caller, is_first))
    }
}

pub fn unwind(target: &Target, mut registers: Unwinding, memory: &mut Cached<'_>) -> Unwound {
    let mut unwound = Unwound { frames: Vec::new(), is_whole: false };
    let mut context = UnwindContext::new();
    while let Some(next) = registers.get(Unwinding::NEXT_INSTRUCTION)
        && unwound.frames.len() < MOST_FRAMES
    {
        let is_interrupted = unwound.frames.last().is_some_and(|inner| inner.is_for_signal);
        // A call may be its function's last instruction.
        let address =
            if is_interrupted || unwound.frames.is_empty() { next } else { next.wrapping_sub(1) };
        let table = target.object_at(address).and_then(|object| Table::of(object, address));
        unwound.frames.push(Frame {
            address,
            stack_pointer: registers.get(Unwinding::STACK_POINTER).unwrap_or(0),
            function: table.as_ref().map(|table| table.entry.initial_address()),
            interrupted_with: is_interrupted
                .then(|| registers.get(Unwinding::RESULT).unwrap_or(0) as i64),
            is_for_signal: table.as_ref().is_some_and(|table| table.entry.is_signal_trampoline()),
        });
        let Some(caller) =
            table.and_then(|table| table.caller(address, &registers, &mut context, memory))
        else {
            break;
        };
        (registers, unwound.is_whole) = caller;
    }
    unwound
}

/// The address of the next instruction that each of a thread's signal frames has, and where it has it. Some
/// may be long gone.
pub fn signal_frames(
    stack_pointer: u64,
    thread_pointer: u64,
    memory: &mut Cached<'_>,
) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    let read = &mut |address, into: &mut [u8]| {
        memory.bytes(address as u64, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    };
    fdr_patch::signal_frames::visit_all(
        stack_pointer as usize,
        thread_pointer as usize,
        read,
        &mut |frame| {
            found.push((frame.next_instruction as u64, frame.field as u64));
        },
    );
    found
}
