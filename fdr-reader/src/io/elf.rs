//! ELF files and their symbols. Only the parts that are asked for are read.

use std::fs::File;

use object::elf::{FileHeader32, FileHeader64, STT_FUNC, STT_GNU_IFUNC, SectionType};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, StringTable};

/// An open file, which keeps the parts that were read until it is dropped.
pub(crate) type Binary = ReadCache<File>;

/// The address and the symbol of each function that the symbol table of this type defines.
pub(crate) fn functions(file: &Binary, table: SectionType) -> Vec<(u64, &str)> {
    functions_of::<FileHeader64<Endianness>>(file, table)
        .or_else(|| functions_of::<FileHeader32<Endianness>>(file, table))
        .unwrap_or_default()
}

fn functions_of<Elf: FileHeader>(file: &Binary, table: SectionType) -> Option<Vec<(u64, &str)>> {
    let header = Elf::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, file).ok()?;
    let symbols = sections.symbols(endian, file, table).ok()?;
    // `ReadCache` would make a system call for each name, and refuse those longer than 4 KiB.
    let names = sections.section(symbols.string_section()).ok()?.data(endian, file).ok()?;
    let names = StringTable::new(names, 0, names.len() as u64);
    let mut functions = Vec::new();
    for symbol in symbols.iter() {
        if matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC)
            && !symbol.is_undefined(endian)
            && let Ok(name) = symbol.name(endian, names)
            && let Ok(name) = str::from_utf8(name)
        {
            functions.push((symbol.st_value(endian).into(), name));
        }
    }
    Some(functions)
}
