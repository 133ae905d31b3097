//! What the log leaves to the binary: source lines, and the names of stripped functions.
//!
//! A file is used only if it is the very build that was recorded: by build id, or without one by size
//! and modification time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::SectionId;
use object::{Object as _, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::io::elf::{self as binary, Binary};
use crate::{Caveat, CaveatKind, Function, FunctionIndex, Location, Log, Object, Options, text};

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

/// Where each function is in the source, as far as that is known.
#[derive(Debug, Default)]
pub struct Locations {
    found: FxHashMap<FunctionIndex, Location>,
    caveats: Vec<Caveat>,
}

impl Locations {
    /// A function's file and line.
    pub fn get(&self, function: FunctionIndex) -> Option<&Location> {
        self.found.get(&function)
    }

    /// Why some objects have no lines.
    pub fn caveats(&self) -> &[Caveat] {
        &self.caveats
    }

    fn of<'a>(functions: impl Iterator<Item = &'a Function>, options: &Options) -> Self {
        let (mut locations, mut wanted) = (Locations::default(), Vec::new());
        for function in functions {
            match &function.location {
                Some(known) => drop(locations.found.insert(function.index, known.clone())),
                None => wanted.extend((function.address != 0).then_some(function)),
            }
        }
        for own in by_object(wanted) {
            let object = own[0].object();
            let files = matching_files(object, options);
            let has_file = !files.is_empty();
            if !files.into_iter().any(|file| locations.read_lines(&file, &own).is_some()) {
                let why = if has_file {
                    "has no debug information; build it with -g, or give --debug-dir"
                } else if object.path.exists() {
                    "has changed since the recording; restore that build, or give --debug-dir"
                } else {
                    "is gone; put it back, or give --debug-dir"
                };
                let message = format!("no source lines: {} {why}", object.path.display());
                locations.caveats.push(Caveat::new(CaveatKind::Symbols, message));
            }
        }
        locations
    }

    /// Gives `None` if the file has a line for none of the functions.
    fn read_lines(&mut self, file: &Binary, functions: &[&Function]) -> Option<()> {
        let file = object::File::parse(file).ok()?;
        let load = |id: SectionId| {
            if !LINE_SECTIONS.contains(&id) {
                return Ok(Cow::default());
            }
            let section = file.section_by_name(id.name());
            section.map_or(Ok(Cow::default()), |section| section.uncompressed_data())
        };
        let sections = gimli::DwarfSections::load(load).ok()?;
        let dwarf = sections.borrow(|bytes| gimli::EndianSlice::new(bytes, gimli::LittleEndian));
        let (before, mut units) = (self.found.len(), dwarf.units());
        let mut wanted: Vec<_> = functions.iter().map(|one| (one.address, one.index)).collect();
        wanted.sort_unstable();
        while let Ok(Some(header)) = units.next() {
            // A unit that cannot be read costs only its own lines.
            let _ = dwarf.unit(header).map(|unit| self.read_unit(unit.unit_ref(&dwarf), &wanted));
        }
        (self.found.len() > before).then_some(())
    }

    /// Gives each function the first row at or just after its address.
    ///
    /// A look-up by address would not do. Later rows at that address are of inlined code, and gcc's
    /// sled can lie before the function's first row, inside the previous function's last.
    fn read_unit(&mut self, unit: Unit<'_, '_>, wanted: &[(u64, FunctionIndex)]) -> Option<()> {
        let (mut rows, mut sequence) = (unit.line_program.clone()?.rows(), None);
        let mut paths = FxHashMap::<u64, Option<Arc<str>>>::default();
        while let Some((header, row)) = rows.next_row().ok()? {
            // The linker leaves the rows of discarded code at address 0.
            let discarded = *sequence.get_or_insert(row.address()) == 0;
            sequence.take_if(|_| row.end_sequence());
            let before = &wanted[..wanted.partition_point(|one| one.0 <= row.address())];
            if let Some(&(start, function)) = before.last()
                && row.address() - start < FIRST_ROW_WITHIN
                && !(discarded || row.end_sequence() || self.found.contains_key(&function))
                && let Some(line) = row.line().and_then(|line| u32::try_from(line.get()).ok())
            {
                let path = || {
                    let file = row.file(header)?;
                    let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy());
                    let base = unit.comp_dir.map(|path| path.to_string_lossy());
                    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
                    let parts = [base, folder.and_then(text), Some(text(file.path_name())?)];
                    Some(tidy(&parts.iter().flatten().map(|part| &**part).collect::<PathBuf>()))
                };
                if let Some(file) = paths.entry(row.file_index()).or_insert_with(path).clone() {
                    self.found.insert(function, Location { file, line });
                }
            }
        }
        Some(())
    }
}

type Unit<'a, 'data> = gimli::UnitRef<'a, gimli::EndianSlice<'data, gimli::LittleEndian>>;

/// A path without its `.` and `..`, so that a header has one name in all compilation units.
fn tidy(path: &Path) -> Arc<str> {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir && tidy.file_name().is_some() {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy.to_string_lossy().into()
}

fn by_object(functions: Vec<&Function>) -> Vec<Vec<&Function>> {
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    functions
        .into_iter()
        .for_each(|one| groups.entry(Arc::as_ptr(&one.object)).or_default().push(one));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| group[0].index);
    groups
}

/// The binary and its separate debug files, where they are of the recorded build.
fn matching_files(object: &Object, options: &Options) -> Vec<Binary> {
    let open = |path: PathBuf| {
        // A path from a log may name a pipe or a device, on which `open` would wait.
        let found = path.metadata().ok().filter(|found| found.is_file())?;
        let file = Binary::new(std::fs::File::open(path).ok()?);
        let same = if object.build_id.is_empty() {
            let modified =
                i128::from(found.mtime()) * 1_000_000_000 + i128::from(found.mtime_nsec());
            found.len() == object.size && modified == i128::from(object.modified)
        } else {
            object::File::parse(&file).ok()?.build_id().ok()? == Some(&object.build_id)
        };
        same.then_some(file)
    };
    let mut files: Vec<_> = open(object.path.clone()).into_iter().collect();
    let Some((first, rest)) = object.build_id.split_first() else { return files };
    let link = files.first().and_then(|binary| {
        let (name, _) = object::File::parse(binary).ok()?.gnu_debuglink().ok()??;
        Some(String::from_utf8_lossy(name).into_owned())
    });
    let name = object.file_name().into_owned();
    let by_id = format!(".build-id/{first:02x}/{}.debug", text::hex(rest));
    let names = [Some(by_id), link, Some(format!("{name}.debug")), Some(name)];
    let beside = object.path.parent().unwrap_or(Path::new("/"));
    let usual = [beside.to_owned(), beside.join(".debug"), "/usr/lib/debug".into()];
    for directory in options.debug_dirs.iter().chain(&usual) {
        let paths = names.iter().flatten().map(|name| directory.join(name));
        files.extend(paths.filter(|path| *path != object.path).filter_map(open));
    }
    files
}

/// Gives symbols to the functions that have none, from a debug file or an unstripped copy.
pub(crate) fn name_stripped(functions: &mut [Function], options: &Options) {
    let nameless = functions.iter().filter(|one| one.symbol.is_empty() && one.address != 0);
    let mut named = Vec::new();
    for own in by_object(nameless.collect()) {
        let mut wanted: FxHashMap<_, _> = own.iter().map(|one| (one.address, one.index)).collect();
        for file in matching_files(own[0].object(), options) {
            for (address, name) in binary::functions(&file, object::elf::SHT_SYMTAB) {
                if let Some(index) = wanted.remove(&address) {
                    named.push((index, Box::from(name)));
                }
            }
        }
    }
    named.into_iter().for_each(|(index, symbol)| functions[index.get()].symbol = symbol);
}

impl Log {
    /// The source location of every function. The first call reads the binaries' DWARF.
    pub fn locations(&self) -> &Locations {
        self.locations.get_or_init(|| Locations::of(self.functions.iter(), &self.options))
    }

    /// A function's name, with its file added where another function that ran has the same symbol:
    /// `init (parser.c)`.
    pub fn label(&self, function: FunctionIndex) -> &str {
        let labels = self.labels.get_or_init(|| self.tell_apart());
        labels.get(&function).map_or_else(|| self.function(function).name(), String::as_str)
    }

    fn tell_apart(&self) -> FxHashMap<FunctionIndex, String> {
        let mut namesakes = BTreeMap::<&str, Vec<&Function>>::new();
        for function in self.functions.iter().filter(|one| one.calls > 0 && !one.symbol.is_empty())
        {
            namesakes.entry(&function.symbol).or_default().push(function);
        }
        namesakes.retain(|_, group| group.len() > 1);
        let all = || namesakes.values().flatten().copied();
        let locations = std::cell::LazyCell::new(|| Locations::of(all(), &self.options));
        let source = |function: &Function| {
            let at = locations.get(function.index)?;
            Some((at.file.rsplit('/').next()?.to_owned(), at.line))
        };
        type Way<'a> = &'a dyn Fn(&Function) -> Option<String>;
        let ways: [Way<'_>; 6] = [
            &|one| Some(one.object.file_name().into()),
            &|one| Some(source(one)?.0),
            &|one| source(one).map(|(file, line)| format!("{file}:{line}")),
            &|one| Some(format!("build {}", text::hex(one.object.build_id.get(..4)?))),
            &|one| Some(format!("{}+{:#x}", one.object.file_name(), one.address)),
            &|one| Some(format!("#{}", one.index.0)),
        ];
        let mut labels = FxHashMap::default();
        for group in namesakes.values() {
            let distinct = ways.iter().find_map(|way| {
                let tags: Vec<_> = group.iter().map(|one| way(one)).collect::<Option<_>>()?;
                (tags.iter().collect::<FxHashSet<_>>().len() == tags.len()).then_some(tags)
            });
            for (function, tag) in group.iter().zip(distinct.unwrap_or_default()) {
                labels.insert(function.index, format!("{} ({tag})", function.name()));
            }
        }
        labels
    }
}
