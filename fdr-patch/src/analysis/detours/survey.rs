//! Decodes all of a file's code once, and notes what later steps need of each part.

use std::ops::Range;

use fdr_core::Reason;
use object::{Object, ObjectSection, SectionKind};

use super::marks::Marks;
use crate::arch::AT_CALL;
use crate::arch::code::Code;
use crate::arch::step::{self, Flow, Reference, Step};
use crate::elf::Elf;
use crate::elf::unwinding::{self, Entry};

/// How the names begin of the sections in which libfdr.a has its code.
const OWN_SECTIONS: &str = "fdr_";

/// A jump that leaves its part, or goes back to the part's start.
#[derive(Clone, Copy)]
pub struct Jump {
    pub from: u64,
    pub to: u64,
    pub is_conditional: bool,
    pub is_frameless: bool,
}

/// The code of one entry of the unwind tables: a function, or a cold part of one.
pub struct Part {
    pub unwinding: Entry,
    /// Where its entry's detour would go.
    pub entry: u64,
    /// Why a function that has it must be left alone.
    pub flaw: Option<Reason>,
    pub returns: Vec<u64>,
    pub jumps: Vec<Jump>,
    /// The indirect jumps that could be tail calls.
    pub frameless_indirect_jumps: Vec<u64>,
    /// Whether it has one that cannot.
    pub has_inner_indirect_jump: bool,
    pub uses_red_zone: bool,
    /// Whether it is called, or something has its address as a function's.
    pub is_used_as_function: bool,
    /// Whether its symbol says that it is a cold part.
    pub is_named_cold: bool,
    /// The places in other parts that its jump tables lead to.
    pub table_targets: Vec<u64>,
    /// Whether it names a table of offsets into itself.
    pub has_offset_table: bool,
    /// Whether data holds the address of a place inside it.
    pub has_pointed_label: bool,
    /// Whether code computes such an address, from which a jump may lead anywhere.
    pub has_named_label: bool,
}

impl Part {
    pub fn addresses(&self) -> Range<u64> {
        self.unwinding.addresses.clone()
    }

    pub fn start(&self) -> u64 {
        self.unwinding.addresses.start
    }

    pub fn is_entered_at(&self, address: u64) -> bool {
        address == self.start() || address == self.entry
    }

    pub fn add_flaw(&mut self, reason: Reason) {
        self.flaw.get_or_insert(reason);
    }

    fn new(unwinding: Entry, code: &Code<'_>) -> Part {
        Part {
            entry: step::after_landing(code, unwinding.addresses.start),
            flaw: unwinding.is_signal_frame.then_some(Reason::HAND_WRITTEN),
            unwinding,
            returns: Vec::new(),
            jumps: Vec::new(),
            frameless_indirect_jumps: Vec::new(),
            has_inner_indirect_jump: false,
            uses_red_zone: false,
            is_used_as_function: false,
            is_named_cold: false,
            table_targets: Vec::new(),
            has_offset_table: false,
            has_pointed_label: false,
            has_named_label: false,
        }
    }

    #[inline]
    fn note_flow(&mut self, step: &Step) {
        let is_frameless = || self.unwinding.is_frameless_at(step.address);
        match step.flow {
            Flow::Jump(to) | Flow::Branch(to)
                if to <= self.entry || to >= self.unwinding.addresses.end =>
            {
                let is_conditional = step.flow == Flow::Branch(to);
                self.jumps.push(Jump {
                    from: step.address,
                    to,
                    is_conditional,
                    is_frameless: is_frameless(),
                });
            }
            Flow::IndirectJump if is_frameless() => {
                self.frameless_indirect_jumps.push(step.address)
            }
            Flow::IndirectJump => self.has_inner_indirect_jump = true,
            Flow::Return if is_frameless() => self.returns.push(step.address),
            Flow::Return | Flow::Other => self.add_flaw(Reason::HAND_WRITTEN),
            _ => {}
        }
    }
}

/// An address that an instruction holds, with the index of the instruction's part if it has one.
pub struct Mention {
    pub address: u64,
    pub part: Option<u32>,
}

/// What the instructions say, to be followed up once all are known.
#[derive(Default)]
pub struct Mentions {
    /// The targets of calls, and of jumps from code that has no unwind table.
    pub called: Vec<u64>,
    /// Each place after a call at which the flags are tested, with the function that was called.
    pub flag_results: Vec<(u64, u64)>,
    pub named: Vec<Mention>,
    pub constants: Vec<Mention>,
    /// Places in the code that are read or written.
    pub accessed: Vec<u64>,
    /// Padding that follows the end of a path.
    pub padding: Vec<Range<u64>>,
}

pub struct Survey {
    /// In order of address, without overlap.
    pub parts: Vec<Part>,
    pub marks: Marks,
    pub mentions: Mentions,
    /// The sections of code, in order.
    sections: Vec<Range<u64>>,
    /// From the first to the last.
    code: Range<u64>,
    /// Whether the file is loaded at its own addresses, so that a constant may be one.
    pub is_fixed: bool,
}

/// The sections that hold the file's own functions, in order.
pub fn code_sections(elf: &Elf<'_>) -> Vec<Range<u64>> {
    let mut sections = Vec::new();
    for section in elf.sections() {
        let name = section.name().unwrap_or_default();
        let is_glue = name.starts_with(".plt") || name == ".iplt" || name.starts_with(OWN_SECTIONS);
        let len = section.data().map_or(0, <[u8]>::len) as u64;
        if section.kind() == SectionKind::Text && !is_glue && len > 0 {
            sections.push(section.address()..section.address().saturating_add(len));
        }
    }
    sections.sort_by_key(|section| section.start);
    sections
}

/// What the instruction before was, padding aside.
#[derive(Clone, Copy)]
struct Last {
    flow: Flow,
    end: u64,
}

impl Last {
    fn ends_path(self) -> bool {
        matches!(self.flow, Flow::Jump(_) | Flow::IndirectJump | Flow::Return)
    }
}

impl Survey {
    pub fn of(elf: &Elf<'_>, code: &mut Code<'_>) -> Survey {
        let sections = code_sections(elf);
        let start = sections.first().map_or(0, |section| section.start);
        let span = start..sections.iter().map(|section| section.end).max().unwrap_or(0);
        let mut survey = Survey {
            parts: Vec::new(),
            marks: Marks::new(&span),
            mentions: Mentions::default(),
            sections: sections.clone(),
            code: span,
            is_fixed: elf.kind() == object::ObjectKind::Executable,
        };
        let mut entries = unwinding::entries(elf, AT_CALL).into_iter().peekable();
        let mut done = 0;
        for section in sections {
            done = done.max(section.start);
            let mut runs_on = false;
            while let Some(entry) = entries.next_if(|entry| entry.addresses.start < section.end) {
                let Range { start, end } = entry.addresses;
                if start >= done && end <= section.end {
                    let is_padding = survey.sweep_gap(code, done..start, runs_on);
                    runs_on = survey.sweep_part(code, entry, runs_on && is_padding);
                    done = end;
                } else if let Some(last) = survey.parts.last_mut()
                    && last.addresses().contains(&start)
                {
                    last.add_flaw(Reason::SHARED_CODE);
                }
            }
            survey.sweep_gap(code, done..section.end, runs_on);
            done = done.max(section.end);
        }
        survey
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.code.contains(&address)
            && self.sections.iter().any(|section| section.contains(&address))
    }

    /// The index of the part that holds `address`.
    pub fn part_at(&self, address: u64) -> Option<usize> {
        let index = self.parts.partition_point(|part| part.start() <= address).checked_sub(1)?;
        self.parts[index].addresses().contains(&address).then_some(index)
    }

    #[inline]
    fn note_addresses(&mut self, step: &Step, part: Option<u32>) {
        match step.flow {
            Flow::Jump(target) | Flow::Branch(target) if part.is_some() => {
                self.marks.targets.add(target)
            }
            Flow::Jump(target) | Flow::Branch(target) | Flow::Call(Some(target)) => {
                self.mentions.called.push(target);
            }
            _ => {}
        }
        match step.reference {
            Reference::Names(address) => self.mentions.named.push(Mention { address, part }),
            Reference::Constant(address) if self.is_fixed && address >= self.code.start => {
                self.mentions.constants.push(Mention { address, part });
            }
            Reference::Accesses(address) if self.code.contains(&address) => {
                self.mentions.accessed.push(address);
            }
            _ => {}
        }
    }

    /// Says whether a thread may run off the part's end. `is_run_into` says that of the code before it.
    fn sweep_part(&mut self, code: &mut Code<'_>, entry: Entry, is_run_into: bool) -> bool {
        let mut part = Part::new(entry, code);
        let (addresses, index) = (part.addresses(), Some(self.parts.len() as u32));
        let mut last = Last { flow: Flow::Next, end: addresses.start };
        let mut moves_stack_pointer = false;
        self.marks.targets.add(addresses.start);
        self.marks.targets.add(part.entry);
        let is_all_code = step::sweep(code, addresses.clone(), |step| {
            self.marks.starts.add(step.address);
            if step.flow == Flow::Padding {
                return;
            }
            if last.ends_path() {
                self.marks.targets.add(step.address);
                self.mentions.padding.push(last.end..step.address);
            } else if let Flow::Call(Some(callee)) = last.flow
                && step.reads_flags
            {
                self.mentions.flag_results.push((step.address, callee));
            }
            self.note_addresses(step, index);
            part.note_flow(step);
            part.uses_red_zone |= step.uses_red_zone;
            moves_stack_pointer |= step.moves_stack_pointer;
            last = Last { flow: step.flow, end: step.end };
        });
        let runs_on = !is_all_code || matches!(last.flow, Flow::Next | Flow::Branch(_));
        if !is_all_code {
            part.add_flaw(Reason::DATA_IN_CODE);
        } else if moves_stack_pointer && part.unwinding.is_flat {
            part.add_flaw(Reason::HAND_WRITTEN);
        } else if last.ends_path() {
            self.mentions.padding.push(last.end..addresses.end);
        }
        // Code without a frame may run into the next on purpose. With one, it has come to what cannot happen.
        let may_run_on = runs_on && part.unwinding.is_frameless_at(addresses.end - 1);
        if is_run_into || may_run_on {
            part.add_flaw(Reason::SHARED_CODE);
        }
        self.parts.push(part);
        may_run_on
    }

    /// What lies between two parts: padding, code without an unwind table, or data. Says whether it is padding.
    fn sweep_gap(&mut self, code: &mut Code<'_>, addresses: Range<u64>, is_run_into: bool) -> bool {
        let mut padding = addresses.start..addresses.start;
        let mut done = addresses.start;
        while done < addresses.end {
            let is_all_code = step::sweep(code, done..addresses.end, |step| {
                if step.flow == Flow::Padding && step.address == padding.end {
                    padding.end = step.end;
                }
                self.note_addresses(step, None);
                done = step.end;
            });
            if !is_all_code {
                done += 1;
            }
        }
        let is_all_padding = padding.end >= addresses.end;
        // Padding before something else is that only if it ends where a compiler would align that.
        if !is_run_into
            && (is_all_padding
                || padding.end.is_multiple_of(16) && !addresses.start.is_multiple_of(16))
        {
            self.mentions.padding.push(padding);
        }
        is_all_padding
    }
}
