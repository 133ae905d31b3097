//! Follows every other way into the code: calls, jump tables, pointers in data, symbols and landing pads.
//!
//! What only looks like an address is taken for one. That costs a place for a detour, and nothing more.

use std::collections::BTreeSet;

use fdr_core::Reason;
use object::{Object, ObjectSection, SectionKind};

use super::survey::{Mention, Mentions, Survey};
use crate::arch;
use crate::arch::code::Code;
use crate::elf::contents::{Contents, relocations};
use crate::elf::{Elf, symbols, unwinding};

/// What follows a dot in the symbol of a part that gcc or LLVM has moved out of its function.
const COLD: [&[u8]; 3] = [b"cold", b"__part", b"eh"];

pub fn follow(elf: &Elf<'_>, code: &Code<'_>, survey: &mut Survey) {
    let Mentions { called, flag_results, named, constants, accessed, padding } =
        std::mem::take(&mut survey.mentions);
    add_symbols(survey, elf);
    for address in called {
        add_call(survey, address);
    }
    for address in accessed {
        add_flaw(survey, address, Reason::DATA_IN_CODE);
    }
    add_tables(survey, &code.contents, &named, &constants);
    for &Mention { address, .. } in &named {
        add_named(survey, address);
    }
    for &Mention { address, .. } in &constants {
        add_pointer(survey, address);
    }
    add_pointers_in_data(survey, elf);
    add_landing_pads(survey, &code.contents);

    add_flag_results(survey, &flag_results);
    let marks = &mut survey.marks;
    for part in &mut survey.parts {
        if marks.targets.any_outside(&marks.starts, part.addresses()) {
            part.add_flaw(Reason::HAND_WRITTEN);
        }
    }
    for addresses in padding {
        let end = addresses.clone().find(|&address| marks.targets.has(address));
        marks.spare.set(addresses.start..end.unwrap_or(addresses.end), true);
    }
    // What looks like padding there may be data, or a jump's target.
    for part in survey.parts.iter().filter(|part| part.flaw.is_some() || part.has_named_label) {
        marks.spare.set(part.addresses(), false);
    }
}

fn add_flaw(survey: &mut Survey, address: u64, reason: Reason) {
    survey.marks.targets.add(address);
    if let Some(index) = survey.part_at(address) {
        survey.parts[index].add_flaw(reason);
    }
}

/// A function whose caller tests the flags returns something in them, and so does any that it ends in.
fn add_flag_results(survey: &mut Survey, results: &[(u64, u64)]) {
    // What a jump reaches may merely follow a call that does not return.
    let results = results.iter().filter(|&&(place, _)| !survey.marks.targets.has(place));
    let mut pending: Vec<u64> = results.map(|&(_, callee)| callee).collect();
    let mut seen = BTreeSet::new();
    while let Some(address) = pending.pop() {
        if let Some(index) = survey.part_at(address)
            && seen.insert(index)
        {
            survey.parts[index].add_flaw(Reason::HAND_WRITTEN);
            pending.extend(survey.parts[index].jumps.iter().map(|jump| jump.to));
        }
    }
}

/// An address at which a function is entered.
fn add_call(survey: &mut Survey, address: u64) {
    survey.marks.targets.add(address);
    let Some(index) = survey.part_at(address) else { return };
    let part = &mut survey.parts[index];
    if part.is_entered_at(address) {
        part.is_used_as_function = true;
    } else {
        part.add_flaw(Reason::SHARED_CODE);
    }
}

/// An address that an instruction computes.
fn add_named(survey: &mut Survey, address: u64) {
    if !survey.is_code(address) {
        return;
    }
    survey.marks.targets.add(address);
    let Some(index) = survey.part_at(address) else { return };
    let part = &mut survey.parts[index];
    if part.is_entered_at(address) {
        part.is_used_as_function = true;
    } else if survey.marks.starts.has(address) {
        part.has_named_label = true;
    } else {
        part.add_flaw(Reason::DATA_IN_CODE);
    }
}

/// A word that may be an address, and is none unless an instruction starts there.
fn add_pointer(survey: &mut Survey, address: u64) {
    if survey.marks.starts.has(address)
        && let Some(index) = survey.part_at(address)
    {
        survey.marks.targets.add(address);
        let part = &mut survey.parts[index];
        if address == part.start() {
            part.is_used_as_function |= !part.is_named_cold;
        } else {
            part.has_pointed_label = true;
        }
    }
}

/// Words that follow each other in data.
fn add_pointers(survey: &mut Survey, words: impl Iterator<Item = u64>) {
    let mut previous = 0;
    for word in words {
        add_pointer(survey, word);
        // Beside the address of one of its labels, that of a function is a label too.
        if survey.marks.starts.has(word)
            && survey.marks.starts.has(previous)
            && let Some(index) = survey.part_at(word)
            && let part = &mut survey.parts[index]
            && part.addresses().contains(&previous)
            && part.is_entered_at(word) != part.is_entered_at(previous)
        {
            part.table_targets.push(part.start());
        }
        previous = word;
    }
}

fn add_pointers_in_data(survey: &mut Survey, elf: &Elf<'_>) {
    let relocated = relocations(elf, arch::RELATIVE).chain(relocations(elf, arch::RESOLVED));
    add_pointers(survey, relocated.map(|(_, address)| address));
    // Otherwise every pointer has a relocation that holds its value.
    if survey.is_fixed || elf.section_by_name(".relr.dyn").is_some() {
        for section in elf.sections() {
            let is_constant = section.kind() == SectionKind::ReadOnlyData;
            let is_writable = matches!(section.kind(), SectionKind::Data | SectionKind::Tls)
                || section.name().is_ok_and(|name| name.ends_with("_array"));
            if is_writable || is_constant && survey.is_fixed {
                let misalignment = section.address().wrapping_neg() as usize % 8;
                let bytes =
                    section.data().unwrap_or_default().get(misalignment..).unwrap_or_default();
                add_pointers(survey, bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
            }
        }
    }
}

/// Notes a place that a table of the part at `index` leads to. Says whether it is inside that part.
fn add_case(survey: &mut Survey, index: usize, address: u64) -> bool {
    if !survey.marks.starts.has(address) {
        return false;
    }
    survey.marks.targets.add(address);
    let part = &mut survey.parts[index];
    let is_inside = part.addresses().contains(&address);
    if !is_inside || part.is_entered_at(address) {
        part.table_targets.push(address);
    }
    is_inside
}

/// Follows the table of offsets that the part at `index` may have at `table`.
///
/// It ends at the first entry that leads out of the code. It most likely ends at `bound`, where the next
/// thing that is named begins, but a compiler may name an address before an array, and so inside a table.
fn add_offset_table(survey: &mut Survey, index: usize, table: u64, bytes: &[u8], bound: u64) {
    let own = survey.parts[index].addresses();
    for (offset, end) in bytes.as_chunks().0.iter().zip((table + 4..).step_by(4)) {
        let address = table.wrapping_add_signed(i32::from_le_bytes(*offset).into());
        // A case that cannot happen may lie just past the end of the code.
        let is_plausible = if end <= bound {
            survey.is_code(address) || survey.is_code(address.wrapping_sub(1))
        } else {
            survey.marks.starts.has(address) || address == own.end
        };
        if !is_plausible {
            break;
        }
        if end > bound && !own.contains(&address) {
            survey.marks.targets.add(address);
        } else if add_case(survey, index, address) {
            survey.parts[index].has_offset_table = true;
        }
    }
}

/// Finds the cold parts that a table of addresses leads to. Each of its words is also taken as a pointer.
fn add_address_table(survey: &mut Survey, index: usize, bytes: &[u8]) {
    for pointer in bytes.as_chunks().0 {
        let address = u64::from_le_bytes(*pointer);
        if !survey.is_code(address) {
            break;
        }
        // A table of functions may well have this one in it.
        if address != survey.parts[index].start() {
            add_case(survey, index, address);
        }
    }
}

fn add_tables(
    survey: &mut Survey,
    contents: &Contents<'_>,
    named: &[Mention],
    constants: &[Mention],
) {
    let mut bounds: Vec<u64> =
        named.iter().chain(constants).map(|mention| mention.address).collect();
    bounds.sort_unstable();
    let bound = |table: u64| {
        bounds.get(bounds.partition_point(|&bound| bound <= table)).map_or(u64::MAX, |&bound| bound)
    };
    let with_part = |mention: &Mention| Some((mention.address, mention.part? as usize));
    for (table, index) in named.iter().filter_map(with_part) {
        let bytes = contents.from(table);
        if !survey.is_code(table) && !bytes.is_empty() {
            add_offset_table(survey, index, table, bytes, bound(table));
        }
    }
    for (table, index) in constants.iter().filter_map(with_part) {
        let bytes = contents.from(table);
        if !survey.is_code(table) {
            add_address_table(
                survey,
                index,
                bytes.get(..(bound(table) - table) as usize).unwrap_or(bytes),
            );
        }
    }
}

fn add_symbols(survey: &mut Survey, elf: &Elf<'_>) {
    for (address, name) in symbols::all(elf) {
        let is_cold = name.split(|&byte| byte == b'.').skip(1).any(|suffix| COLD.contains(&suffix));
        match survey.part_at(address) {
            // LLVM's own cold parts are called like any function, and so count as one in any case.
            Some(index) if is_cold => survey.parts[index].is_named_cold = true,
            _ => add_call(survey, address),
        }
    }
}

fn add_landing_pads(survey: &mut Survey, contents: &Contents<'_>) {
    for part in &mut survey.parts {
        let Some(table @ 1..) = part.unwinding.exception_table else { continue };
        let Ok(sites) = unwinding::call_sites(table, contents.from(table), part.start()) else {
            part.add_flaw(Reason::HAND_WRITTEN);
            continue;
        };
        for site in sites {
            survey.marks.targets.add(site.landing_pad);
            survey.marks.guarded.set(site.addresses, true);
            if !part.addresses().contains(&site.landing_pad) {
                part.table_targets.push(site.landing_pad);
            }
        }
    }
}
