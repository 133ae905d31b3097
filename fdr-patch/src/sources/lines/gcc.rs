//! Reads the tables that gcc 12 and later make for libgcov.

use fdr_core::lines::{Function, GCC_UNITS, Unit};
use object::{Object, ObjectSection};
use zerocopy::FromBytes;

use super::section::{Found, Section};
use crate::elf::Elf;

/// More kinds of counter than any gcc has.
const MOST_KINDS: usize = 32;

/// The start of a `gcov_info`. A function for each kind of counter follows, which the assembler step has made
/// null, then the number of functions and the address of their list.
#[derive(FromBytes)]
#[repr(C)]
struct UnitInfo {
    version: u32,
    _next: usize,
    stamp: u32,
    checksum: u32,
    path: usize,
}

/// A `gcov_fn_info` with counters of arcs.
#[derive(FromBytes)]
#[repr(C)]
struct FunctionInfo {
    /// The unit whose copy of the function the linker has kept.
    unit: usize,
    number: u32,
    lines_checksum: u32,
    graph_checksum: u32,
    _padding: u32,
    counters: u32,
    first_counter: usize,
}

/// The object's units, unless the tables make no sense.
pub fn units(elf: &Elf<'_>, section: &Section<'_>) -> Option<Vec<Found>> {
    let list = elf.section_by_name(GCC_UNITS)?;
    let entries = section.image.addresses(list.address(), list.size() as usize);
    entries.step_by(8).map(|entry| unit(section, section.read(entry)?)).collect()
}

fn unit(section: &Section<'_>, address: usize) -> Option<Found> {
    let info: UnitInfo = section.read(address)?;
    let mut words = (address + size_of::<UnitInfo>()..).step_by(8).take(MOST_KINDS);
    let after_kinds = words.find(|&word| section.read(word) != Some(0_u64))?;
    let count: u32 = section.read(after_kinds)?;
    let list: usize = section.read(after_kinds + 8)?;

    let mut functions = Vec::new();
    for index in 0..count as usize {
        let entry = section.read(list.checked_add(8 * index)?)?;
        functions.push(function(section, entry, address)?);
    }
    let path = (info.path..usize::MAX).map_while(|at| section.read::<u8>(at));
    let unit = Unit {
        version: info.version.into(),
        stamp: info.stamp.into(),
        checksum: info.checksum.into(),
        ..Unit::default()
    };
    Some(Found { unit, text: path.take_while(|&byte| byte != 0).collect(), functions })
}

/// One that the unit does not have after all gets no counters.
fn function(section: &Section<'_>, address: usize, unit: usize) -> Option<Function> {
    let Some(info) = section.read::<FunctionInfo>(address).filter(|info| info.unit == unit) else {
        return Some(Function::default());
    };
    let hash = u64::from(info.graph_checksum) << 32 | u64::from(info.lines_checksum);
    section.function(info.number.into(), hash, info.first_counter, info.counters)
}
