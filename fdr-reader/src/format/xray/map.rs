//! The instrumentation map, from a binary or from YAML, and the ids that the fdr log gets from it.
//!
//! A function keeps XRay's id where a table can reach it. The others, such as those of shared
//! libraries, which have their object's number in the high bits, go in a second table.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fdr_core::{FunctionId, table};
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::{field, yaml};
use crate::format::write::{FunctionEntry, LogWriter, ObjectEntry};
use crate::io::elf::{self as binary, Binary};
use crate::{Error, Result};

/// The most bytes of a YAML map.
const MAX_YAML: u64 = 1 << 30;
/// Ids up to this keep their number even if no map has so many.
const MIN_NEAR_IDS: usize = 1 << 18;
/// An id from here up is of a shared library.
const FIRST_FOREIGN_ID: u32 = 1 << 24;

/// The kinds of sled that only some functions have, with their numbers in a binary's map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sled {
    TailExit = 2,
    EnterWithArgument = 3,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Function {
    pub address: u64,
    pub name: String,
    /// A bit for each kind of sled that it has.
    pub sleds: u32,
}

/// A map's functions, by XRay's id.
pub(super) type Entries = BTreeMap<u32, Function>;

/// The file that a map came from.
struct Origin {
    given: PathBuf,
    path: PathBuf,
    build_id: Vec<u8>,
    size: u64,
    modified: u64,
    is_binary: bool,
}

#[derive(Default)]
pub(super) struct Functions {
    origin: Option<Origin>,
    /// By XRay's id, up to `near_ids`.
    near: Vec<Option<Function>>,
    near_ids: usize,
    far: Vec<Function>,
    far_places: FxHashMap<u32, usize>,
    has_foreign_ids: bool,
}

impl Functions {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut functions = Functions { near_ids: MIN_NEAR_IDS, ..Functions::default() };
        if let Some(path) = path {
            let unusable = |why| Error::InstrMap { path: path.to_owned(), why };
            let (origin, entries) = read(path).map_err(unusable)?;
            functions.origin = Some(origin);
            functions.near_ids = entries.len().max(MIN_NEAR_IDS);
            entries.into_iter().for_each(|(id, function)| functions.add(id, function));
        }
        Ok(functions)
    }

    pub fn has_map(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether the log has calls in shared libraries that the map does not have.
    pub fn has_foreign_ids(&self) -> bool {
        self.has_foreign_ids
    }

    fn add(&mut self, id: u32, mut function: Function) {
        if function.name.is_empty() && function.address == 0 {
            function.name = format!("#{id}");
        }
        if id as usize <= self.near_ids {
            self.near.resize(self.near.len().max(id as usize + 1), None);
            self.near[id as usize] = Some(function);
        } else {
            self.far_places.insert(id, self.far.len());
            self.far.push(function);
        }
    }

    #[inline]
    fn find(&self, id: u32) -> Option<(FunctionId, &Function)> {
        if id as usize <= self.near_ids {
            return Some((FunctionId(id), self.near.get(id as usize)?.as_ref()?));
        }
        let place = *self.far_places.get(&id)?;
        Some((FunctionId((self.near_ids + 1 + place) as u32), &self.far[place]))
    }

    /// The fdr id for XRay's `id`, which the log at `log` has in a record that only `sled` makes.
    #[inline]
    pub fn resolve(&mut self, id: u32, sled: Option<Sled>, log: &Path) -> Result<FunctionId> {
        match self.find(id) {
            Some((own, function))
                if sled.is_none_or(|sled| function.sleds >> sled as u32 & 1 == 1) =>
            {
                Ok(own)
            }
            _ => self.invent(id, sled, log),
        }
    }

    #[cold]
    fn invent(&mut self, id: u32, sled: Option<Sled>, log: &Path) -> Result<FunctionId> {
        let known = self.find(id);
        if let Some(origin) =
            &self.origin.as_ref().filter(|_| known.is_some() || id < FIRST_FOREIGN_ID)
        {
            let why = match (known, sled) {
                (None, _) => format!("the log calls function {id}, which the map lacks"),
                (_, Some(Sled::TailExit)) => {
                    format!("function {id} makes a tail call only in the log")
                }
                _ => format!("function {id} logs an argument only in the log"),
            };
            return Err(Error::WrongMap { map: origin.given.clone(), log: log.to_owned(), why });
        }
        if self.far.len() >= MIN_NEAR_IDS {
            let found = "it starts as an XRay log, but its function ids are noise";
            return Err(Error::NotALog { path: log.to_owned(), found });
        }
        self.has_foreign_ids |= self.has_map();
        self.add(id, Function { sleds: u32::MAX, ..Function::default() });
        self.resolve(id, sled, log)
    }

    /// Writes the Object blocks, and the Program block if the binary is known.
    pub fn write(&self, log: &mut LogWriter<impl Write>) -> Result<()> {
        fn entry(function: Option<&Function>) -> FunctionEntry<'_> {
            let hidden = FunctionEntry { flags: table::Function::HIDDEN, ..Default::default() };
            let shown =
                |one: &Function| FunctionEntry { address: one.address, ..Default::default() };
            function.map_or(hidden, |one| FunctionEntry { name: &one.name, ..shown(one) })
        }
        let mut object = ObjectEntry::default();
        if let Some(origin) = &self.origin {
            (object.path, object.build_id) = (origin.path.as_os_str().as_bytes(), &origin.build_id);
            (object.file_size, object.modified) = (origin.size, origin.modified);
            if origin.is_binary {
                log.program(0, 0, object.path)?;
            }
        }
        let near: Vec<_> = self.near.iter().skip(1).map(|one| entry(one.as_ref())).collect();
        log.object(&object, &near)?;
        if !self.far.is_empty() {
            let first_function = FunctionId(self.near_ids as u32 + 1);
            let far: Vec<_> = self.far.iter().map(Some).map(entry).collect();
            log.object(
                &ObjectEntry { first_function, path: b"libraries", ..Default::default() },
                &far,
            )?;
        }
        Ok(())
    }
}

/// Reads a map of either form. An error says what is wrong with the file.
fn read(path: &Path) -> Result<(Origin, Entries), String> {
    let failed = |cause: std::io::Error| cause.to_string();
    let mut file = File::open(path).map_err(failed)?;
    let found = file.metadata().map_err(failed)?;
    let mut bytes = Vec::new();
    (&mut file).take(4).read_to_end(&mut bytes).map_err(failed)?;
    let mut origin = Origin {
        given: path.to_owned(),
        path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
        build_id: Vec::new(),
        size: found.len(),
        modified: (found.mtime() as u64)
            .wrapping_mul(1_000_000_000)
            .wrapping_add(found.mtime_nsec() as u64),
        is_binary: bytes == object::elf::ELFMAG,
    };
    let entries = if origin.is_binary {
        let file = Binary::new(file);
        let binary =
            object::File::parse(&file).map_err(|cause| format!("it is damaged: {cause}"))?;
        origin.build_id = binary.build_id().ok().flatten().unwrap_or_default().to_vec();
        from_binary(&file, &binary)
            .ok_or("it has no XRay map, so it was built without -fxray-instrument")?
    } else {
        if found.len() > MAX_YAML || bytes.starts_with(&[0; 4]) || super::recognizes(&bytes) {
            return Err(yaml::NOT_A_MAP.into());
        }
        file.take(MAX_YAML).read_to_end(&mut bytes).map_err(failed)?;
        yaml::parse(&bytes)?
    };
    Ok((origin, entries))
}

/// Reads the `xray_instr_map` section: for each sled, its address @0, its function's @8, its kind @16
/// and its version @18. From version 2, an address counts from its own field.
fn from_binary<'a>(file: &'a Binary, binary: &object::File<'a, &'a Binary>) -> Option<Entries> {
    let section = binary.section_by_name("xray_instr_map")?;
    let relocated = std::cell::LazyCell::new(|| -> FxHashMap<_, _> {
        let all = binary.dynamic_relocations().into_iter().flatten();
        all.map(|(at, relocation)| (at, relocation.addend() as u64)).collect()
    });
    let mut functions = Vec::<Function>::new();
    for (index, sled) in section.data().ok()?.as_chunks::<32>().0.iter().enumerate() {
        let (at, value) =
            (section.address().wrapping_add(32 * index as u64 + 8), field(sled, 8, 8));
        let address = match sled[18] {
            0 | 1 => relocated.get(&at).copied().filter(|_| value == 0).unwrap_or(value),
            _ => at.wrapping_add(value),
        };
        if functions.last().is_none_or(|last| last.address != address) {
            functions.push(Function { address, ..Function::default() });
        }
        functions.last_mut()?.sleds |= 1 << (sled[16] & 31);
    }
    let mut names = FxHashMap::default();
    for table in [SHT_SYMTAB, SHT_DYNSYM] {
        for (address, name) in binary::functions(file, table) {
            names.entry(address).or_insert(name);
        }
    }
    for function in &mut functions {
        function.name = names.get(&function.address).copied().unwrap_or_default().into();
    }
    (!functions.is_empty()).then(|| (1..).zip(functions).collect())
}
