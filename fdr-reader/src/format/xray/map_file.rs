//! Reads an instrumentation map from a binary or from YAML.

use std::cell::LazyCell;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fdr_core::sled_map;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::map::{Map, MapFunction};
use super::{layout, yaml};
use crate::io::elf::{self, Binary};

/// The most bytes of a YAML map.
const MAX_YAML: u64 = 1 << 30;

/// The file that a map came from.
pub(super) struct MapFile {
    /// The path as the user gave it.
    pub given: PathBuf,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub size: u64,
    pub modified: u64,
    pub is_binary: bool,
}

/// Reads a map of either form. An error says what is wrong with the file.
pub(super) fn read(path: &Path) -> Result<(MapFile, Map), String> {
    let failed = |cause: std::io::Error| cause.to_string();
    let mut file = File::open(path).map_err(failed)?;
    let metadata = file.metadata().map_err(failed)?;
    let mut bytes = Vec::new();
    (&mut file).take(4).read_to_end(&mut bytes).map_err(failed)?;
    let whole_seconds = (metadata.mtime() as u64).wrapping_mul(1_000_000_000);
    let mut described = MapFile {
        given: path.to_owned(),
        path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
        build_id: Vec::new(),
        size: metadata.len(),
        modified: whole_seconds.wrapping_add(metadata.mtime_nsec() as u64),
        is_binary: bytes == object::elf::ELFMAG,
    };
    if described.is_binary {
        let file = Binary::new(file);
        let binary =
            object::File::parse(&file).map_err(|cause| format!("it is damaged: {cause}"))?;
        described.build_id = binary.build_id().ok().flatten().unwrap_or_default().to_vec();
        let map = from_binary(&file, &binary)
            .ok_or("it has no XRay map, so it was built without -fxray-instrument")?;
        return Ok((described, map));
    }
    if metadata.len() > MAX_YAML || bytes.starts_with(&[0; 4]) || layout::recognizes(&bytes) {
        return Err(yaml::NOT_A_MAP.into());
    }
    file.take(MAX_YAML).read_to_end(&mut bytes).map_err(failed)?;
    Ok((described, yaml::parse(&bytes)?))
}

fn from_binary<'a>(file: &'a Binary, binary: &object::File<'a, &'a Binary>) -> Option<Map> {
    let section = binary.section_by_name(sled_map::SECTION)?;
    let relocated = LazyCell::new(|| -> FxHashMap<_, _> {
        let all = binary.dynamic_relocations().into_iter().flatten();
        all.map(|(field, relocation)| (field, relocation.addend() as u64)).collect()
    });
    let mut functions = Vec::<MapFunction>::new();
    for entry in sled_map::entries(section.address(), section.data().ok()?) {
        let mut address = entry.function;
        if entry.version < sled_map::VERSION && address == 0 {
            address = relocated.get(&entry.function_field).copied().unwrap_or(0);
        }
        if functions.last().is_none_or(|last| last.address != address) {
            functions.push_mut(MapFunction::default()).address = address;
        }
        if let Some(kind) = entry.kind {
            functions.last_mut()?.add_sled(kind);
        }
    }
    if functions.is_empty() {
        return None;
    }
    let mut names = FxHashMap::default();
    for table in [SHT_SYMTAB, SHT_DYNSYM] {
        for (address, name) in elf::functions(file, table) {
            names.entry(address).or_insert(name);
        }
    }
    for function in &mut functions {
        function.name = names.get(&function.address).copied().unwrap_or_default().into();
    }
    Some((1..).zip(functions).collect())
}
