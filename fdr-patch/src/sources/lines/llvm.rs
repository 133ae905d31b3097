//! Reads the tables that clang and rustc make for LLVM's profile runtime.

use fdr_core::lines::{Function, Unit};
use object::{Object, ObjectSection};

use super::section::{Found, Section};
use crate::elf::Elf;

/// A layout of a function's record. Each begins with two hashes and the distance to its counters.
struct Layout {
    /// The version of `.profraw` files that has it.
    version: u32,
    len: usize,
    /// Where it has its number of counters.
    counters_at: usize,
}

/// Only the runtime, which is not linked, would say which one a file has.
const LAYOUTS: [Layout; 2] = [
    Layout { version: 10, len: 64, counters_at: 48 },
    Layout { version: 8, len: 48, counters_at: 40 },
];

/// The compilers of LLVM 18, whose files have version 9 and the records of version 10.
const OF_VERSION_9: [&str; 5] = [
    "clang version 18.",
    "rustc version 1.78.",
    "rustc version 1.79.",
    "rustc version 1.80.",
    "rustc version 1.81.",
];

/// The object's one unit, unless the tables make no sense.
pub fn units(elf: &Elf<'_>, section: &Section<'_>) -> Option<Vec<Found>> {
    let bytes = |name| elf.section_by_name(name)?.data().ok();
    let read = |layout: &Layout| Some((layout.version, functions(elf, section, layout)?));
    let (mut version, functions) = LAYOUTS.iter().find_map(read)?;
    let compilers = String::from_utf8_lossy(bytes(".comment").unwrap_or_default());
    if version == 10 && OF_VERSION_9.iter().any(|compiler| compilers.contains(compiler)) {
        version = 9;
    }
    let unit = Unit { version: version.into(), ..Unit::default() };
    Some(vec![Found { unit, text: bytes("__llvm_prf_names")?.to_vec(), functions }])
}

/// Nothing unless every record, read in this way, leads to counters.
fn functions(elf: &Elf<'_>, section: &Section<'_>, layout: &Layout) -> Option<Vec<Function>> {
    let table = elf.section_by_name("__llvm_prf_data")?;
    let records = section.image.addresses(table.address(), table.size() as usize);
    if !records.len().is_multiple_of(layout.len) {
        return None;
    }
    let function = |record: usize| {
        let [name, hash, distance]: [u64; 3] = section.read(record)?;
        let counters =
            section.read(record + layout.counters_at).filter(|&counters| counters > 0)?;
        section.function(name, hash, record.wrapping_add(distance as usize), counters)
    };
    records.step_by(layout.len).map(function).collect()
}
