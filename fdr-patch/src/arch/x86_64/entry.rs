//! What can be live at an entry sled, and what can reach it without being a call.
//!
//! At a call the flags and the stack below the return address are dead. But LLVM puts the entry sled
//! in the first block that has code, and that can be the head of a loop. Such a loop lies in the
//! part of the function that runs without a frame, so only that part is decoded: for most functions
//! it is the first few instructions.

use std::cell::{Cell, OnceCell};

use std::ops::Range;

use fdr_core::sled_map::{self, Kind, Sled};
use iced_x86::{FlowControl, Instruction, OpKind};
use rustc_hash::FxHashSet;

use super::code::{Code, STATUS_FLAGS, stack_change, target};
use super::target::{RELATIVE, SLED_LEN};
use crate::elf::Elf;
use crate::elf::contents::{Extents, Pointers};

/// Flags that are not overwritten within this many instructions count as live.
const FLAG_SEARCH: usize = 256;
/// The most instructions that a compiler puts before an entry sled, NOPs for other patchers included.
const LONGEST_LEAD_IN: usize = 256;

/// Decodes the functions of one file from their entries on.
pub struct Entries<'a, 'data> {
    elf: &'a Elf<'data>,
    pub code: Code<'data>,
    /// Each sled's address and kind, sorted.
    sleds: Vec<(u64, Kind)>,
    /// The index of the one that was looked for last.
    latest: Cell<usize>,
    /// Sorted.
    functions: Vec<u64>,
    /// Without exit sleds a tail call looks like any other jump.
    has_exits: bool,
    extents: Extents<'a, 'data>,
    pointers: OnceCell<Pointers>,
}

/// The part of a function that runs with the stack pointer of its entry.
#[derive(Default)]
struct Frameless {
    back_edges: Vec<Instruction>,
    has_indirect_jump: bool,
    /// Where its jumps lead.
    targets: FxHashSet<u64>,
}

impl<'a, 'data> Entries<'a, 'data> {
    pub fn new(elf: &'a Elf<'data>, all: &[Sled]) -> Self {
        let mut sleds: Vec<_> = all.iter().map(|sled| (sled.address, sled.kind)).collect();
        sleds.sort_unstable_by_key(|&(address, _)| address);
        let mut functions: Vec<_> = sled_map::functions(all).map(|own| own[0].function).collect();
        functions.sort_unstable();
        functions.dedup();
        Entries {
            elf,
            code: Code::new(elf),
            sleds,
            latest: Cell::new(0),
            functions,
            has_exits: all.iter().any(|sled| sled.kind.is_exit()),
            extents: Extents::new(elf),
            pointers: OnceCell::new(),
        }
    }

    fn is_sled(&self, address: u64, kind: Kind) -> bool {
        /// Most searches end this near to the last.
        const NEAR: usize = 4;

        let near =
            self.latest.get().saturating_sub(NEAR)..self.sleds.len().min(self.latest.get() + NEAR);
        let is_near = matches!(self.sleds[near.clone()], [(first, _), .., (last, _)] if (first..=last).contains(&address));
        let searched = if is_near { near } else { 0..self.sleds.len() };
        let index =
            searched.start + self.sleds[searched].partition_point(|&(own, _)| own < address);
        self.latest.set(index);
        self.sleds.get(index) == Some(&(address, kind))
    }

    /// Whether the instruction follows a tail sled, and so leaves the function if it jumps.
    fn is_tail_call(&self, instruction: &Instruction) -> bool {
        self.is_sled(instruction.ip().wrapping_sub(SLED_LEN as u64), Kind::Tail)
    }

    /// Whether every call of the function runs straight to `sled`, with the stack as it came.
    pub fn leads_to(&mut self, sled: &Sled) -> bool {
        let mut address = sled.function;
        for _ in 0..LONGEST_LEAD_IN {
            if address == sled.address {
                return true;
            }
            let Some(instruction) = self.code.at(address) else { break };
            address = match instruction.flow_control() {
                // clang 14's -fsanitize=function jumps over a signature.
                FlowControl::UnconditionalBranch => instruction.near_branch64(),
                // `-pg -mfentry` calls its own hook first.
                FlowControl::Call | FlowControl::IndirectCall => instruction.next_ip(),
                FlowControl::Next if stack_change(&instruction) == Some(0) => instruction.next_ip(),
                _ => break,
            };
        }
        false
    }

    /// Whether every path from `start` overwrites each status flag before it reads it.
    pub fn flags_are_dead(&mut self, start: u64) -> bool {
        let (mut address, mut room) = (start, Instruction::default());
        let mut unwritten = STATUS_FLAGS;
        let (mut branches, mut seen) = (Vec::new(), Vec::new());
        for _ in 0..FLAG_SEARCH {
            let Some(instruction) = self.code.decode(address, &mut room) else { return false };
            if instruction.rflags_read() & unwritten != 0 {
                return false;
            }
            unwritten &= !instruction.rflags_modified();
            let next = match instruction.flow_control() {
                _ if unwritten == 0 => None,
                FlowControl::Next => Some(instruction.next_ip()),
                // No calling convention of a compiler passes anything in the flags.
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::Exception => None,
                FlowControl::Return if self.is_sled(address, Kind::Exit) => None,
                FlowControl::Return
                | FlowControl::UnconditionalBranch
                | FlowControl::IndirectBranch
                    if self.is_tail_call(instruction) =>
                {
                    None
                }
                flow @ (FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch) => {
                    let branch = (instruction.near_branch64(), unwritten);
                    if !seen.contains(&branch) {
                        seen.push(branch);
                        branches.push(branch);
                    }
                    (flow == FlowControl::ConditionalBranch).then(|| instruction.next_ip())
                }
                _ => return false,
            };
            match next.map(|next| (next, unwritten)).or_else(|| branches.pop()) {
                Some(next) => (address, unwritten) = next,
                None => return true,
            }
        }
        false
    }

    /// The function's own jumps to its entry sled. Nothing if some cannot be found or are indirect.
    pub fn back_edges(&mut self, sled: &Sled) -> Option<Vec<Instruction>> {
        let frameless = self.frameless(sled)?;
        if !frameless.has_indirect_jump {
            return Some(frameless.back_edges);
        }
        // The walk has missed the cases of a `switch`, so look at all of the function's code.
        let (parts, instructions) = self.whole(sled)?;
        let jumps = instructions.iter().filter(|instruction| self.jumps_back(instruction, sled));
        let back_edges = jumps.copied().collect();
        let may_jump_back = |instruction| self.offers_address(instruction, sled.address, &parts);
        (!instructions.iter().any(may_jump_back)).then_some(back_edges)
    }

    fn jumps_back(&self, instruction: &Instruction, sled: &Sled) -> bool {
        instruction.flow_control() != FlowControl::Call
            && target(instruction) == Some(sled.address)
            && instruction.ip() != sled.function
            && !self.is_tail_call(instruction)
    }

    /// Where a direct jump leads, if that is in the function of `sled` or in a cold part of it.
    fn own_target(&self, jump: &Instruction, sled: &Sled) -> Option<u64> {
        let target = target(jump)?;
        let is_own = !self.is_tail_call(jump)
            && target != sled.address
            && self.functions.binary_search(&target).is_err()
            && (self.has_exits
                || self.extents.around(sled.address).is_none_or(|own| own.contains(&target)));
        is_own.then_some(target)
    }

    fn frameless(&mut self, sled: &Sled) -> Option<Frameless> {
        let mut found = Frameless::default();
        let mut pending = Vec::new();
        let mut next = Some(sled.address + SLED_LEN as u64);
        while let Some(start) = next.take().or_else(|| pending.pop()) {
            let Some(last) = self.end_of_block(start)? else { continue };
            if self.jumps_back(&last, sled) {
                found.back_edges.push(last);
            }
            let successors = match last.flow_control() {
                FlowControl::UnconditionalBranch => [self.own_target(&last, sled), None],
                FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => {
                    [self.own_target(&last, sled), Some(last.next_ip())]
                }
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => {
                    [None, Some(last.next_ip())]
                }
                FlowControl::IndirectBranch if !self.is_tail_call(&last) => {
                    found.has_indirect_jump = true;
                    [None, None]
                }
                _ => [None, None],
            };
            for successor in successors.into_iter().flatten() {
                // What follows a call that does not return may be the next function.
                let is_function = self.functions.binary_search(&successor).is_ok();
                if !is_function && found.targets.insert(successor) {
                    pending.push(successor);
                }
            }
        }
        found.back_edges.sort_unstable_by_key(Instruction::ip);
        found.back_edges.dedup_by_key(|jump| jump.ip());
        Some(found)
    }

    /// The first jump, call or return from `address` on, or `Some(None)` if a frame is made before it.
    fn end_of_block(&mut self, mut address: u64) -> Option<Option<Instruction>> {
        // Inline assembly may push and pop within a block.
        let (mut depth, mut room) = (0_i64, Instruction::default());
        loop {
            let instruction = self.code.decode(address, &mut room)?;
            if instruction.flow_control() != FlowControl::Next {
                return Some((depth == 0).then_some(*instruction));
            }
            let Some(change) = stack_change(instruction) else { return Some(None) };
            depth = depth.wrapping_add(change);
            address = instruction.next_ip();
        }
    }

    /// The extents of a function and of its cold parts, and their instructions.
    fn whole(&mut self, sled: &Sled) -> Option<(Vec<Range<u64>>, Vec<Instruction>)> {
        let own = self.extents.around(sled.address)?;
        let mut instructions = self.code.sweep(sled.address..own.end)?;
        let mut parts = vec![own];
        let mut next = 0;
        while let Some(&instruction) = instructions.get(next) {
            next += 1;
            if instruction.flow_control() != FlowControl::Call
                && let Some(target) = self.own_target(&instruction, sled)
                && !parts.iter().any(|part| part.start <= target && target <= part.end)
            {
                let part = self.extents.around(target)?;
                instructions.extend(self.code.sweep(part.clone())?);
                parts.push(part);
            }
        }
        Some((parts, instructions))
    }

    /// Whether an instruction names `address`, or a table of places in `parts` that has it.
    fn offers_address(
        &self,
        instruction: &Instruction,
        address: u64,
        parts: &[Range<u64>],
    ) -> bool {
        let named = instruction.op_kinds().filter_map(|kind| match kind {
            OpKind::Memory => Some(instruction.memory_displacement64()),
            OpKind::Immediate32 => Some(instruction.immediate32().into()),
            OpKind::Immediate32to64 => Some(instruction.immediate32to64() as u64),
            OpKind::Immediate64 => Some(instruction.immediate64()),
            _ => None,
        });
        let contents = &self.code.contents;
        let is_inside =
            |place: &u64| parts.iter().any(|part| (part.start..=part.end).contains(place));
        named.into_iter().any(|table| {
            let offsets = contents.from(table).as_chunks().0.iter();
            let relative =
                offsets.map(|offset| table.wrapping_add_signed(i32::from_le_bytes(*offset).into()));
            let pointers = self.pointers.get_or_init(|| Pointers::new(self.elf, RELATIVE));
            let absolute =
                (0..).map_while(|index| pointers.at(table.checked_add(8 * index)?, contents));
            let mut places = relative.take_while(is_inside).chain(absolute.take_while(is_inside));
            table == address || places.any(|place| place == address)
        })
    }
}
