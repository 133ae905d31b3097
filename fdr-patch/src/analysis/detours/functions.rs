//! Tells functions from their cold parts, and finds the instructions at which each is entered and left.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fdr_core::Reason;
use object::{Object, ObjectSymbol, SymbolKind};

use super::survey::{Jump, Part, Survey};
use crate::arch::code::{Code, splits_stack};
use crate::arch::step::{self, Lookup};
use crate::elf::Elf;

/// What a detour does at an instruction, besides running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is a return or a tail call.
    Exit,
    /// It jumps back to the function's first instruction, which is no new call.
    Repeat,
}

/// The instructions of a function that need a detour.
#[derive(Debug, Default)]
pub struct Points {
    pub entry: u64,
    /// In order of address.
    pub others: Vec<(u64, Role)>,
    /// Whether data below the stack pointer may be live at the entry.
    pub keeps_red_zone: bool,
    /// The addresses of its parts.
    pub code: Vec<Range<u64>>,
    /// Whether some jump may lead to any of its instructions.
    pub has_unknown_targets: bool,
}

pub struct Function {
    pub address: u64,
    pub points: Result<Points, Reason>,
}

/// How the parts of a file belong together.
struct Family<'a> {
    survey: &'a Survey,
    /// For each part, whether it starts a function.
    is_head: Vec<bool>,
    /// For each part that jumps into the middle of a function, the index of that one.
    parents: BTreeMap<usize, usize>,
    /// The functions whose middle some other function jumps to.
    is_shared: Vec<bool>,
}

/// The parts that only jumps lead to, and that are not shown to be functions by how those are made.
fn cold_parts(survey: &Survey) -> BTreeSet<usize> {
    let only_jumped_to =
        |address| survey.part_at(address).filter(|&index| !survey.parts[index].is_used_as_function);
    let mut pending = Vec::new();
    for (index, part) in survey.parts.iter().enumerate() {
        // A tail call has no frame, passes nothing below the stack pointer, and with gcc has no condition.
        let is_inner =
            |jump: &&Jump| jump.is_conditional || !jump.is_frameless || part.uses_red_zone;
        let inner = part.jumps.iter().filter(is_inner).map(|jump| jump.to);
        let targets = inner.chain(part.table_targets.iter().copied()).filter_map(only_jumped_to);
        pending.extend(targets.filter(|&target| target != index));
        if part.uses_red_zone && !part.is_used_as_function {
            pending.push(index);
        }
    }
    let mut cold = BTreeSet::new();
    while let Some(index) = pending.pop() {
        let part = &survey.parts[index];
        // What lies below the stack pointer may stay live through any number of parts without a frame.
        if cold.insert(index) && part.unwinding.is_flat {
            pending.extend(part.jumps.iter().filter_map(|jump| only_jumped_to(jump.to)));
        }
    }
    cold
}

impl<'a> Family<'a> {
    fn of(survey: &'a Survey) -> Family<'a> {
        // The part whose middle a jump leads to. An empty block at the end of its own part is no such place.
        let middle = |index: usize, jump: &Jump| {
            let other = survey.part_at(jump.to)?;
            (other != index && !survey.parts[other].is_entered_at(jump.to)).then_some(other)
        };
        let cold = cold_parts(survey);
        let mut is_head = Vec::with_capacity(survey.parts.len());
        for (index, part) in survey.parts.iter().enumerate() {
            let is_cold = part.is_named_cold || cold.contains(&index);
            let starts_frameless = part.unwinding.is_frameless_at(part.start());
            is_head.push(starts_frameless && (part.is_used_as_function || !is_cold));
        }
        let mut family = Family {
            survey,
            parents: BTreeMap::new(),
            is_shared: vec![false; is_head.len()],
            is_head,
        };
        for (index, part) in survey.parts.iter().enumerate() {
            for other in part.jumps.iter().filter_map(|jump| middle(index, jump)) {
                if !family.is_head[other] {
                    continue;
                }
                if family.is_head[index] || *family.parents.entry(index).or_insert(other) != other {
                    family.is_shared[other] = true;
                }
            }
        }
        family
    }

    /// The indices of the parts of each function, its head first. `None` for a part that starts none.
    fn members(&self) -> Vec<Option<Vec<usize>>> {
        let mut members: Vec<_> =
            (0..).zip(&self.is_head).map(|(index, is_head)| is_head.then(|| vec![index])).collect();
        for (&part, &head) in &self.parents {
            members[head].get_or_insert_default().push(part);
        }
        for own in members.iter_mut().flatten() {
            let mut next = 0;
            while let Some(part) = own.get(next).map(|&index| &self.survey.parts[index]) {
                next += 1;
                for to in
                    part.jumps.iter().map(|jump| jump.to).chain(part.table_targets.iter().copied())
                {
                    // A part that another function has is what follows an empty cold part of this one.
                    if let Some(other) = self.survey.part_at(to)
                        && !self.is_head[other]
                        && !self.parents.contains_key(&other)
                        && !own.contains(&other)
                    {
                        own.push(other);
                    }
                }
            }
        }
        members
    }
}

/// One function, while its points are found.
struct Finder<'a> {
    family: &'a Family<'a>,
    parts: Vec<&'a Part>,
    points: Points,
}

impl Finder<'_> {
    fn has(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.addresses().contains(&address))
    }

    fn any(&self, is_so: impl Fn(&Part) -> bool) -> bool {
        self.parts.iter().any(|part| is_so(part))
    }

    fn direct_jump(&self, part: &Part, jump: &Jump) -> Result<Option<Role>, Reason> {
        if self.parts[0].is_entered_at(jump.to) {
            return if jump.is_frameless {
                Ok(Some(Role::Repeat))
            } else {
                Err(Reason::HAND_WRITTEN)
            };
        }
        if self.has(jump.to) {
            return Ok(None);
        }
        let Family { survey, is_head, .. } = self.family;
        let target = survey.part_at(jump.to);
        // Compilers leave such a jump where the source says that something cannot happen.
        let is_to_nothing = jump.to == part.addresses().end
            || target
                .is_some_and(|other| !is_head[other] && survey.parts[other].start() == jump.to);
        let is_to_function = match target {
            Some(other) => is_head[other] && survey.parts[other].is_entered_at(jump.to),
            None => true,
        };
        if jump.is_frameless && is_to_function {
            Ok(Some(Role::Exit))
        } else if is_to_nothing {
            Ok(None)
        } else {
            Err(Reason::SHARED_CODE)
        }
    }

    /// Whether an indirect jump with no frame leaves the function.
    fn is_tail_call(&self, code: &mut Code<'_>, part: &Part, address: u64) -> Result<bool, Reason> {
        let has_labels = self.any(|part| part.has_pointed_label || part.has_named_label);
        let has_table = self.any(|part| part.has_offset_table || !part.table_targets.is_empty());
        let marks = &self.family.survey.marks;
        let before =
            std::iter::successors(marks.before(address), |&last| marks.before(last)).take(32);
        let has_popped_frame =
            before.clone().any(|earlier| !part.unwinding.is_frameless_at(earlier));
        match step::lookup(code, address, before) {
            Lookup::Sum if has_table || !has_popped_frame => Ok(false),
            _ if !has_labels && !has_table => Ok(true),
            Lookup::Table(table) => {
                let first =
                    code.contents.from(table).first_chunk().copied().map(u64::from_le_bytes);
                let first = first.ok_or(Reason::UNKNOWN_JUMP)?;
                let is_label = self.has(first) || first == part.addresses().end;
                let is_function =
                    first == self.parts[0].start() && !self.parts[0].table_targets.contains(&first);
                Ok(!is_label || is_function)
            }
            Lookup::Variable | Lookup::Memory if !has_labels => Ok(true),
            _ if has_popped_frame => Ok(true),
            _ => Err(Reason::UNKNOWN_JUMP),
        }
    }

    fn find(mut self, code: &mut Code<'_>) -> Result<Points, Reason> {
        let head = self.parts[0];
        if let Some(flaw) = self.parts.iter().find_map(|part| part.flaw) {
            return Err(flaw);
        }
        if step::reads_flags(code, head.entry) {
            return Err(Reason::HAND_WRITTEN);
        }
        let mut has_inner_jump = self.any(|part| part.has_inner_indirect_jump);
        let mut others = Vec::new();
        for part in &self.parts {
            others.extend(part.returns.iter().map(|&address| (address, Role::Exit)));
            for jump in &part.jumps {
                let Some(role) = self.direct_jump(part, jump)? else { continue };
                if step::reads_flags(code, jump.to) {
                    return Err(Reason::HAND_WRITTEN);
                }
                others.push((jump.from, role));
            }
            for &address in &part.frameless_indirect_jumps {
                if self.is_tail_call(code, part, address)? {
                    others.push((address, Role::Exit));
                } else {
                    has_inner_jump = true;
                }
            }
        }
        if has_inner_jump
            && self.any(|part| part.table_targets.iter().any(|&to| head.is_entered_at(to)))
        {
            return Err(Reason::NO_ROOM_AT_LOOP);
        }
        let knows_targets = !self.any(|part| part.has_named_label)
            && self.any(|part| {
                part.has_offset_table || part.has_pointed_label || !part.table_targets.is_empty()
            });
        others.sort_unstable_by_key(|&(address, _)| address);
        self.points.entry = head.entry;
        self.points.others = others;
        // It may be a cold part after all, or a thread may have jumped back to it just before a change.
        self.points.keeps_red_zone = self.any(|part| part.uses_red_zone);
        self.points.has_unknown_targets = has_inner_jump && !knows_targets;
        self.points.code = self.parts.iter().map(|part| part.addresses()).collect();
        Ok(self.points)
    }
}

/// Every function of the file, in order of address.
pub fn find(elf: &Elf<'_>, code: &mut Code<'_>, survey: &Survey) -> Vec<Function> {
    let family = Family::of(survey);
    let members = family.members();
    let mut owners = vec![0_u32; survey.parts.len()];
    for &part in members.iter().flatten().flatten() {
        owners[part] += 1;
    }
    // A function without a frame has no check of its own, and still runs on a small segment.
    let is_split = survey.parts.iter().any(|part| splits_stack(code, part.start()));

    let mut functions = Vec::new();
    for own in members.into_iter().flatten() {
        let parts: Vec<&Part> = own.iter().map(|&index| &survey.parts[index]).collect();
        let address = parts[0].start();
        let can_leave = |part: &Part| {
            let has_tail_call = part.jumps.iter().any(|jump| jump.is_frameless);
            has_tail_call || !part.returns.is_empty() || !part.frameless_indirect_jumps.is_empty()
        };
        let shares_an_exit =
            own.iter().any(|&index| owners[index] > 1 && can_leave(&survey.parts[index]));
        let points = if is_split {
            Err(Reason::SPLIT_STACK)
        } else if family.is_shared[own[0]] || shares_an_exit {
            Err(Reason::SHARED_CODE)
        } else {
            Finder { family: &family, parts, points: Points::default() }.find(code)
        };
        // The program starts there without a call.
        if address != elf.entry() {
            functions.push(Function { address, points });
        }
    }
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        let address = symbol.address();
        let is_function = symbol.kind() == SymbolKind::Text && symbol.size() > 0;
        if is_function && survey.is_code(address) && survey.part_at(address).is_none() {
            functions.push(Function { address, points: Err(Reason::NO_UNWIND_TABLE) });
        }
    }
    functions.sort_by_key(|function| function.address);
    functions.dedup_by_key(|function| function.address);
    functions
}
