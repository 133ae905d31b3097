//! Reads the first line of each function from a file's DWARF.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use gimli::{EndianSlice, LineProgramHeader, LineRow, LittleEndian, SectionId};
use object::{Object, ObjectSection};

/// Past `endbr64` and an entry sled, and short of the end of the smallest function with sleds.
const FIRST_ROW_WITHIN: u64 = 20;

/// The DWARF that leads from a unit to its lines. The rest is most of a debug file, and is not read.
const LINE_SECTIONS: [SectionId; 7] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// A section, or a part of one.
pub type Bytes<'data> = EndianSlice<'data, LittleEndian>;
/// A file's sections.
pub type Dwarf<'data> = gimli::Dwarf<Bytes<'data>>;
/// A compilation unit with its file's sections.
pub type Unit<'a, 'data> = gimli::UnitRef<'a, Bytes<'data>>;

/// A source file, and a line of it.
pub type Line = (Arc<str>, u32);

/// Gives `read` a file's DWARF, with the sections for lines and those that `is_needed` besides.
pub fn with_dwarf<'data>(
    file: &impl Object<'data>,
    is_needed: impl Fn(SectionId) -> bool,
    read: impl FnOnce(&Dwarf<'_>),
) {
    let load = |id: SectionId| {
        if (LINE_SECTIONS.contains(&id) || is_needed(id))
            && let Some(section) = file.section_by_name(id.name())
        {
            return section.uncompressed_data();
        }
        Ok(Cow::default())
    };
    if let Ok(sections) = gimli::DwarfSections::load(load) {
        read(&sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian)));
    }
}

/// Its compilation units. One that cannot be read is left out.
pub fn units<'data>(dwarf: &Dwarf<'data>) -> impl Iterator<Item = gimli::Unit<Bytes<'data>>> {
    let mut headers = dwarf.units();
    std::iter::from_fn(move || headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok())
}

/// The line of the function at each address, where `file` has one.
pub fn first_lines<'data>(file: &impl Object<'data>, addresses: &[u64]) -> Vec<Option<Line>> {
    let mut wanted: Vec<_> = addresses.iter().copied().zip(0..).collect();
    wanted.sort_unstable();
    let mut found = vec![None; addresses.len()];
    with_dwarf(
        file,
        |_| false,
        |dwarf| {
            for unit in units(dwarf) {
                read_unit(unit.unit_ref(dwarf), &wanted, &mut found);
            }
        },
    );
    found
}

/// The directory in which rustc ran for the crates that it was given by a relative path, as cargo does for a workspace.
pub fn workspace<'data>(file: &impl Object<'data>) -> Option<PathBuf> {
    let directory = |unit: gimli::Unit<Bytes<'_>>| {
        let (name, directory) = (unit.name?.to_string_lossy(), unit.comp_dir?.to_string_lossy());
        let is_own =
            name.contains(".rs/@/") && !name.starts_with('/') && !directory.starts_with("/rust");
        is_own.then(|| PathBuf::from(&*directory))
    };
    let mut found = None;
    with_dwarf(file, |_| false, |dwarf| found = units(dwarf).find_map(directory));
    found
}

/// Gives each function the first row at or just after its address.
///
/// A look-up by address would not do. Later rows at that address are of inlined code, and gcc's
/// sled can lie before the function's first row, inside the previous function's last.
fn read_unit(unit: Unit<'_, '_>, wanted: &[(u64, usize)], found: &mut [Option<Line>]) {
    let Some(program) = unit.line_program.clone() else { return };
    let mut rows = program.rows();
    let mut sequence_start = None;
    let mut paths = BTreeMap::new();
    while let Ok(Some((header, row))) = rows.next_row() {
        if row.end_sequence() {
            sequence_start = None;
            continue;
        }
        // The linker leaves the rows of discarded code at address 0.
        if *sequence_start.get_or_insert(row.address()) == 0 {
            continue;
        }
        let before = wanted.partition_point(|(address, _)| *address <= row.address());
        if let Some(&(address, function)) = wanted[..before].last()
            && row.address() - address < FIRST_ROW_WITHIN
            && found[function].is_none()
            && let Some(line) = row.line().and_then(|line| u32::try_from(line.get()).ok())
        {
            let path = paths.entry(row.file_index()).or_insert_with(|| path_of(unit, header, row));
            found[function] = path.clone().map(|file| (file, line));
        }
    }
}

fn path_of<'data>(
    unit: Unit<'_, 'data>,
    header: &LineProgramHeader<Bytes<'data>>,
    row: &LineRow,
) -> Option<Arc<str>> {
    let file = row.file(header)?;
    let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy());
    let mut path = PathBuf::new();
    if let Some(base) = unit.comp_dir {
        path.push(&*base.to_string_lossy());
    }
    if file.directory_index() != 0
        && let Some(directory) = file.directory(header).and_then(text)
    {
        path.push(&*directory);
    }
    path.push(&*text(file.path_name())?);
    Some(tidy(&path))
}

/// A path without its `.` and `..`, so that a header has one name in all compilation units.
pub fn tidy(path: &Path) -> Arc<str> {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir && tidy.file_name().is_some() {
            tidy.pop();
        } else {
            tidy.push(component);
        }
    }
    tidy.to_string_lossy().into()
}
