//! Decides how each sled can be patched without harm, or why its function must be left alone.
//!
//! A sled that is patched in place calls the recorder, which overwrites the flags and the stack below
//! the stack pointer. Where the code around it does not show both to be dead, the sled jumps to a stub
//! that takes the necessary care.

use fdr_core::Reason;
use fdr_core::sled_map::{self, Kind, Sled};
use iced_x86::{Code as Opcode, FlowControl, Instruction, OpKind};

use super::code::splits_stack;
use super::entry::Entries;
use super::target::SLED_LEN;
use crate::elf::Elf;

/// The longest `push` of a memory operand: two prefixes, REX, opcode, ModRM, SIB and a displacement.
pub const LONGEST_PUSH: usize = 10;

/// What a sled has to do when it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Record an entry.
    Entry,
    /// Record an entry where data may lie below the stack pointer.
    EntryOverRedZone,
    /// The same, where the flags may be live as well.
    EntryKeepingFlags,
    /// Record an exit and return: the sled includes the `ret`.
    Exit,
    /// Record an exit, before a `ret` of the function's own.
    BeforeReturn,
    /// Record a tail call.
    Tail,
    /// Record a tail call that other instructions come before, which may use the flags and the red zone.
    TailKeepingFlags,
    /// Record a tail call to `target` if the condition with this 4-bit code holds.
    TailIf { condition: u8, target: u64 },
    /// Record a tail call whose target is in memory, perhaps in the frame that has just been popped.
    /// The first `len` bytes of `push` read it before the stack is touched.
    TailFromMemory { push: [u8; LONGEST_PUSH], len: u8 },
    /// Record a custom event.
    Event,
}

impl Form {
    /// Whether a sled of this form cannot call the recorder in place.
    pub fn needs_stub(self) -> bool {
        !matches!(self, Form::Entry | Form::Exit | Form::BeforeReturn | Form::Tail | Form::Event)
    }
}

/// Sends a jump to an entry sled past that sled, since a round of a loop is no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// An aligned word that holds all the bytes that change, so that one store makes the change.
    pub word: u64,
    /// Its bits that are the jump's.
    pub mask: u64,
    /// Those bits as compiled.
    pub before: u64,
    /// Those bits afterwards.
    pub after: u64,
}

impl Redirect {
    /// The change that undoes this one.
    pub fn reversed(&self) -> Redirect {
        Redirect { before: self.after, after: self.before, ..*self }
    }

    fn of(jump: &Instruction, bytes: &[u8]) -> Option<Redirect> {
        let is_short = jump.is_jcc_short() || jump.is_jmp_short() || jump.len() < 5;
        let width = if is_short { 1 } else { 4 };
        let field = jump.next_ip() - width as u64;
        let before = bytes.get(jump.len() - width..jump.len())?;
        let displacement = jump.near_branch64().wrapping_sub(jump.next_ip()) as i64;
        let displacement = displacement + SLED_LEN as i64;
        let after = if is_short {
            i32::from(i8::try_from(displacement).ok()?)
        } else {
            i32::try_from(displacement).ok()?
        };
        let mut redirect = Redirect { word: field & !7, mask: 0, before: 0, after: 0 };
        for (shift, (&before, after)) in
            (8 * (field & 7)..).step_by(8).zip(before.iter().zip(after.to_le_bytes()))
        {
            if shift < 64 {
                redirect.mask |= 0xff << shift;
                redirect.before |= u64::from(before) << shift;
                redirect.after |= u64::from(after) << shift;
            } else if before != after {
                return None;
            }
        }
        Some(redirect)
    }
}

/// How to patch one function.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// For each of its sleds.
    pub forms: Vec<Form>,
    pub redirects: Vec<Redirect>,
}

/// A plan for each function that `sleds` belong to, in their order.
pub fn plans(elf: &Elf<'_>, sleds: &[Sled]) -> impl Iterator<Item = Result<Plan, Reason>> {
    let mut entries = Entries::new(elf, sleds);
    // A function without a frame has no check of its own, and still runs on a small segment.
    let is_split =
        sled_map::functions(sleds).any(|own| splits_stack(&mut entries.code, own[0].function));
    sled_map::functions(sleds)
        .map(move |own| if is_split { Err(Reason::SPLIT_STACK) } else { plan(&mut entries, own) })
}

fn plan(entries: &mut Entries<'_, '_>, sleds: &[Sled]) -> Result<Plan, Reason> {
    let has_exit = sleds.iter().any(|sled| sled.kind.is_exit());
    if has_exit && !sled_map::has_entry(sleds) {
        return Err(Reason::NO_ENTRY_SLED);
    }
    let mut plan = Plan::default();
    for sled in sleds {
        if !is_as_compiled(sled.kind, entries.code.contents.from(sled.address)) {
            return Err(Reason::UNKNOWN_CODE);
        }
        plan.forms.push(match sled.kind {
            Kind::Entry | Kind::EntryWithArgument => {
                entry_form(entries, sled, has_exit, &mut plan.redirects)?
            }
            Kind::Exit => Form::Exit,
            Kind::Tail => tail_form(entries, sled).ok_or(Reason::UNKNOWN_CODE)?,
            Kind::CustomEvent | Kind::TypedEvent => Form::Event,
        });
    }
    Ok(plan)
}

fn is_as_compiled(kind: Kind, bytes: &[u8]) -> bool {
    let head: &[u8] = match kind {
        Kind::Exit => &[0xc3],
        Kind::CustomEvent | Kind::TypedEvent => &[0xeb],
        Kind::Entry | Kind::EntryWithArgument | Kind::Tail => &[0xeb, 0x09],
    };
    bytes.len() >= SLED_LEN && bytes.starts_with(head)
}

fn entry_form(
    entries: &mut Entries<'_, '_>,
    sled: &Sled,
    has_exit: bool,
    redirects: &mut Vec<Redirect>,
) -> Result<Form, Reason> {
    if !entries.leads_to(sled) {
        return Err(Reason::UNKNOWN_CODE);
    }
    // A function with no exit sled may be written by hand, and keep to no convention.
    let keeps_flags = !has_exit || !entries.flags_are_dead(sled.address + SLED_LEN as u64);
    for jump in entries.back_edges(sled).ok_or(Reason::LOOP_AT_ENTRY)? {
        let redirect = Redirect::of(&jump, entries.code.contents.from(jump.ip()));
        redirects.push(redirect.ok_or(Reason::LOOP_AT_ENTRY)?);
    }
    Ok(if keeps_flags {
        Form::EntryKeepingFlags
    } else if redirects.is_empty() {
        Form::Entry
    } else {
        // A thread may have taken the old jump, and stand at the sled when that is turned on.
        Form::EntryOverRedZone
    })
}

fn tail_form(entries: &mut Entries<'_, '_>, sled: &Sled) -> Option<Form> {
    let next = entries.code.at(sled.address + SLED_LEN as u64)?;
    match next.flow_control() {
        FlowControl::Return if next.code() == Opcode::Retnq => Some(Form::BeforeReturn),
        // gcc's inline retpolines begin with a call.
        FlowControl::UnconditionalBranch | FlowControl::Call => Some(Form::Tail),
        // clang 14 puts the sled before a jump that may not be taken.
        FlowControl::ConditionalBranch if next.is_jcc_short_or_near() => {
            let condition = next.condition_code() as u8 - iced_x86::ConditionCode::o as u8;
            Some(Form::TailIf { condition, target: next.near_branch64() })
        }
        FlowControl::IndirectBranch if next.code() == Opcode::Jmp_rm64 => {
            if next.op0_kind() == OpKind::Register || next.is_ip_rel_memory_operand() {
                return Some(Form::Tail);
            }
            as_push(entries.code.contents.from(next.ip()).get(..next.len())?)
        }
        FlowControl::Next => {
            leaves_without_reading(entries, next).then_some(Form::TailKeepingFlags)
        }
        _ => None,
    }
}

/// Whether the code from `first` on soon returns or jumps, and until then names no memory that could be
/// the popped frame.
fn leaves_without_reading(entries: &mut Entries<'_, '_>, first: Instruction) -> bool {
    const LONGEST: usize = 32;
    let code = std::iter::successors(Some(first), |last| entries.code.at(last.next_ip()));
    for instruction in code.take(LONGEST) {
        let names_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        if names_memory && !instruction.is_ip_rel_memory_operand() {
            return false;
        }
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::Return
            | FlowControl::UnconditionalBranch
            | FlowControl::IndirectBranch => return true,
            _ => return false,
        }
    }
    false
}

/// `push OPERAND` for `jmp OPERAND`. The two differ in the middle field of the ModRM byte.
pub(super) fn as_push(jump: &[u8]) -> Option<Form> {
    const NOTRACK: u8 = 0x3e;
    const BND: u8 = 0xf2;
    let opcode = jump.iter().position(|&byte| byte == 0xff)?;
    let mut bytes = jump[..opcode].to_vec();
    bytes.retain(|prefix| ![NOTRACK, BND].contains(prefix));
    bytes.extend([0xff, jump.get(opcode + 1)? & !0o70 | 0o60]);
    bytes.extend_from_slice(&jump[opcode + 2..]);
    (bytes.len() <= LONGEST_PUSH).then(|| Form::TailFromMemory {
        push: fdr_core::nul_padded(&bytes),
        len: bytes.len() as u8,
    })
}
