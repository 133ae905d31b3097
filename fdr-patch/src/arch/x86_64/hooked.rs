//! Finds the functions that were built with `-finstrument-functions`.
//!
//! They have no table, so each function's code is searched for a reference to the entry hook. That
//! keeps start-up code and uninstrumented files out of the coverage.

use std::collections::HashSet;
use std::ops::Range;

use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind,
};

use super::target::RESOLVED;
use crate::elf::{Elf, contents, sleds};

const HOOK: &[u8] = b"__cyg_profile_func_enter";

/// The addresses that `code`, at `start`, may refer to by a 32-bit displacement, each with the
/// address of that displacement.
fn references(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    code.array_windows().zip(0_u64..).map(move |(bytes, offset)| {
        let at = start.wrapping_add(offset);
        (at, at.wrapping_add(4).wrapping_add_signed(i32::from_le_bytes(*bytes).into()))
    })
}

/// Where a call of the hook can lead: its entries in the GOT, the stubs that jump through them, or the
/// hook itself if the file has its own.
fn targets(elf: &Elf<'_>) -> Vec<u64> {
    let imported = elf
        .dynamic_symbol_table()
        .and_then(|table| table.symbols().find(|symbol| symbol.name_bytes() == Ok(HOOK)));
    let Some(imported) = imported.filter(|symbol| symbol.is_undefined()) else {
        // An executable with libfdr linked in has the hook in a section of its own. With sleds too
        // it is not searched, which would slow the start of every static program.
        if sleds::Map::of(elf).is_some() || elf.entry() == 0 {
            return Vec::new();
        }
        return Vec::from_iter(elf.section_by_name("fdr_enter_hook").map(|hook| hook.address()));
    };
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let entries: Vec<u64> = relocations
        .filter(|(_, relocation)| relocation.target() == RelocationTarget::Symbol(imported.index()))
        .map(|(entry, _)| entry)
        .collect();
    let stubs = stubs(elf, &entries).into_iter().map(|(stub, _)| stub);
    entries.iter().copied().chain(stubs).collect()
}

/// The stubs of the PLT that jump through one of these entries of the GOT, each with its entry.
fn stubs(elf: &Elf<'_>, entries: &[u64]) -> Vec<(u64, u64)> {
    let entries: HashSet<u64> = entries.iter().copied().collect();
    let is_table = |name: &str| name.starts_with(".plt") || name == ".iplt";
    let tables = elf.sections().filter(|section| section.name().is_ok_and(is_table));
    let jumps = tables
        .flat_map(|section| references(section.data().unwrap_or_default(), section.address()));
    // A stub is 8 or 16 bytes, aligned, and has its jump's displacement in the first 8.
    jumps.filter(|(_, entry)| entries.contains(entry)).map(|(at, entry)| (at & !7, entry)).collect()
}

/// The stubs that stand for the file's own indirect functions, each with the entry of the GOT that the loader fills
/// with the chosen one.
pub fn resolved_stubs(elf: &Elf<'_>) -> Vec<(u64, u64)> {
    let resolved = contents::relocations(elf, RESOLVED);
    stubs(elf, &resolved.map(|(entry, _)| entry).collect::<Vec<_>>())
}

/// Every function's addresses: from the symbols or, in a stripped file, from the unwinder's index.
fn all_functions(elf: &Elf<'_>) -> Vec<Range<u64>> {
    let code =
        elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
    let whole = code.filter(|symbol| {
        !symbol.name().is_ok_and(|name| name.contains(".cold") || name.contains(".part."))
    });
    let functions: Vec<_> = whole
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect();
    if !functions.is_empty() {
        return functions;
    }
    let (Some(index), Some(text)) =
        (elf.section_by_name(".eh_frame_hdr"), elf.section_by_name(".text"))
    else {
        return Vec::new();
    };
    // Version 1, then the encodings that every linker uses, a pointer and a count. Then sorted pairs.
    let pairs = index
        .data()
        .ok()
        .and_then(|data| data.strip_prefix(&[1, 0x1b, 3, 0x3b])?.get(8..))
        .unwrap_or_default();
    let start = |pair: &[u8; 8]| {
        index.address().wrapping_add_signed((i64::from_le_bytes(*pair) as i32).into())
    };
    let starts: Vec<u64> = pairs
        .as_chunks()
        .0
        .iter()
        .map(start)
        .chain([text.address().saturating_add(text.size())])
        .collect();
    starts.array_windows().map(|&[start, end]| start..end).collect()
}

/// The addresses of the instrumented functions, in order.
pub fn functions(elf: &Elf<'_>) -> Vec<u64> {
    let targets = targets(elf);
    if targets.is_empty() {
        return Vec::new();
    }
    let sections: Vec<_> = elf
        .sections()
        .filter(|section| {
            section.kind() == object::SectionKind::Text
                && !section.name().is_ok_and(|name| name.starts_with(".plt"))
        })
        .collect();
    let calls_hook = |function: &Range<u64>| {
        let code = sections.iter().find_map(|section| {
            section.data_range(function.start, function.end.checked_sub(function.start)?).ok()?
        });
        references(code.unwrap_or_default(), function.start)
            .any(|(_, target)| targets.contains(&target))
    };
    let mut functions: Vec<u64> =
        all_functions(elf).into_iter().filter(calls_hook).map(|function| function.start).collect();
    functions.sort_unstable();
    functions.dedup();
    functions
}
