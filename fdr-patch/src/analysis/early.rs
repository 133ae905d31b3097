//! The functions that the loader, the C library or a sanitizer may call before any constructor, and so
//! before libfdr can have patched them.

use object::{Object, ObjectSection, ObjectSymbol, elf};

use crate::arch;
use crate::elf::contents::{Contents, Pointers, relocations};
use crate::elf::{Elf, is_static};

/// A static program's C library allocates while it starts.
const ALLOCATOR: [&[u8]; 4] = [b"malloc", b"calloc", b"realloc", b"free"];
/// The ends of the names by which a program configures a sanitizer or XRay.
const SETTINGS: [&[u8]; 2] = [b"_default_options", b"_default_suppressions"];

/// The addresses at which such calls enter the file. The others are those of its instrumented
/// functions, and their names.
pub fn entries(elf: &Elf<'_>, addresses: &[u64], names: &[&[u8]]) -> Vec<u64> {
    let resolvers = relocations(elf, arch::RESOLVED).map(|(_, resolver)| resolver);
    let mut entries: Vec<u64> = resolvers.collect();
    for symbol in elf.dynamic_symbols() {
        if symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC && !symbol.is_undefined() {
            entries.push(symbol.address());
        }
    }
    if let Some(array) = elf.section_by_name(".preinit_array") {
        let pointers = Pointers::new(elf, arch::RELATIVE);
        let contents = Contents::new(elf);
        let places = (array.address()..array.address().saturating_add(array.size())).step_by(8);
        entries.extend(places.map_while(|place| pointers.at(place, &contents)));
    }
    let is_static = is_static(elf);
    for (&address, name) in addresses.iter().zip(names) {
        let is_setting = name.starts_with(b"__") && SETTINGS.iter().any(|end| name.ends_with(end));
        if is_setting || is_static && ALLOCATOR.contains(name) {
            entries.push(address);
        }
    }
    entries
}
