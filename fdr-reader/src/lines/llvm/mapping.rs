//! Reads the sections of a binary that hold its coverage mapping, and the names of its functions.

use std::path::Path;
use std::sync::Arc;

use fdr_core::dwarf::tidy;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;
use zerocopy::little_endian::{U32, U64};

use super::bytes::{hash, packed, small};
use crate::io::elf::Binary;

/// The versions of the mapping from LLVM 13 on, as a binary has them.
const VERSIONS: std::ops::RangeInclusive<u32> = 5..=6;

/// What comes before a compilation unit's list of files.
#[derive(FromBytes)]
#[repr(C)]
struct UnitHeader {
    _records: U32,
    files_len: U32,
    _records_len: U32,
    version: U32,
}

/// What comes before a function's regions.
#[derive(FromBytes)]
#[repr(C)]
struct FunctionHeader {
    name: U64,
    len: U32,
    hash: U64,
    files: U64,
}

/// One function's part of the mapping.
pub struct Record {
    /// As in [`fdr_core::lines::Function`], as is the next.
    pub name: u64,
    pub hash: u64,
    /// Those of its compilation unit.
    pub files: Arc<[Arc<str>]>,
    pub regions: Vec<u8>,
}

impl Record {
    /// Whether it is what clang leaves of a function that a unit has no use for: one file, no sums, and one region,
    /// whose count is zero.
    fn is_stand_in(&self) -> bool {
        let mut bytes = &self.regions[..];
        let numbers = [(); 5].map(|()| small(&mut bytes));
        self.hash == 0 && matches!(numbers, [Some(1), _, Some(0), Some(1), Some(0)])
    }
}

/// Stand-ins come last. Nothing if the binary has no mapping, or one of another version.
pub fn records(binary: &Binary) -> Option<Vec<Record>> {
    let file = object::File::parse(binary).ok()?;
    let section = |name| file.section_by_name(name)?.data().ok();

    let mut units = FxHashMap::default();
    let mut rest = section("__llvm_covmap")?;
    while !rest.is_empty() {
        let (header, files) = entry(&mut rest, |header: &UnitHeader| header.files_len)?;
        if !VERSIONS.contains(&header.version.get()) {
            return None;
        }
        units.insert(hash(files), paths(files)?);
    }

    let mut records = Vec::new();
    let mut rest = section("__llvm_covfun").unwrap_or_default();
    while !rest.is_empty() {
        let (header, regions) = entry(&mut rest, |header: &FunctionHeader| header.len)?;
        let files = units.get(&header.files.get())?.clone();
        records.push(Record {
            name: header.name.get(),
            hash: header.hash.get(),
            files,
            regions: regions.into(),
        });
    }
    records.sort_by_key(Record::is_stand_in);
    Some(records)
}

/// Takes a header, the bytes whose length it has, and the padding up to a multiple of 8.
fn entry<'a, T: FromBytes>(section: &mut &'a [u8], len: fn(&T) -> U32) -> Option<(T, &'a [u8])> {
    let (header, rest) = T::read_from_prefix(section).ok()?;
    let body = rest.get(..len(&header).get() as usize)?;
    *section = section.get((size_of::<T>() + body.len()).next_multiple_of(8)..).unwrap_or_default();
    Some((header, body))
}

/// The first is the directory of the compilation.
fn paths(mut bytes: &[u8]) -> Option<Arc<[Arc<str>]>> {
    let count = small(&mut bytes)?;
    let plain = packed(&mut bytes)?;
    let rest = &mut &plain[..];
    let mut paths = Vec::<Arc<str>>::new();
    for _ in 0..count {
        let len = small(rest)? as usize;
        let path = String::from_utf8_lossy(rest.split_off(..len)?);
        let directory = Path::new(paths.first().map_or("", |directory| directory));
        paths.push(tidy(&directory.join(&*path)));
    }
    Some(paths.into())
}

/// Each function's symbol, by the hash of its name.
pub fn symbols(mut names: &[u8]) -> FxHashMap<u64, String> {
    let mut symbols = FxHashMap::default();
    while let Some(plain) = packed(&mut names) {
        for name in plain.split(|&byte| byte == 1) {
            // A static function has its file in front.
            let symbol = name.rsplit(|byte| b":;".contains(byte)).next().unwrap_or(name);
            symbols.insert(hash(name), String::from_utf8_lossy(symbol).into_owned());
        }
        while names.first() == Some(&0) {
            names.split_off_first();
        }
    }
    symbols
}
