//! The compilation units of all objects, each once, and each held against its notes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{flow, notes};
use crate::error::{Error, Result};
use crate::io;
use crate::lines::measured::Entry;
use crate::model::{Compiler, Counted, CountedObject, CountedUnit};

pub struct Unit<'a> {
    /// The first object that has it.
    pub object: &'a Path,
    /// Its `.gcno` file.
    pub notes_path: PathBuf,
    pub counted: CountedUnit,
}

/// What a unit's notes have told.
pub struct Balanced {
    /// The file.
    pub notes: Vec<u8>,
    pub entries: Vec<Entry>,
}

impl Balanced {
    /// The symbols of the functions whose counts did not add up.
    pub fn mended(&self) -> FxHashSet<String> {
        self.entries
            .iter()
            .filter(|entry| !entry.is_balanced)
            .map(|entry| entry.symbol.clone())
            .collect()
    }
}

/// The entries of an object's functions.
pub fn entries(counted: &CountedObject) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for unit in &counted.units {
        entries.extend(Unit::new(counted, unit).balance()?.entries);
    }
    Ok(entries)
}

/// By path, without those whose object or notes are excluded.
pub fn all(counted: &Counted, is_excluded: impl Fn(&Path) -> bool) -> Result<Vec<Unit<'_>>> {
    let mut units = BTreeMap::<PathBuf, Unit<'_>>::new();
    for object in counted.by(Compiler::Gcc).filter(|one| !is_excluded(&one.object.path)) {
        for unit in &object.units {
            let new = Unit::new(object, unit);
            if is_excluded(&new.notes_path) {
                continue;
            }
            match units.get_mut(&new.notes_path) {
                None => _ = units.insert(new.notes_path.clone(), new),
                Some(known) if known.counted.stamp == unit.stamp => known.counted.add(unit),
                Some(_) => return Err(Error::TwoBuilds { notes: new.notes_path }),
            }
        }
    }
    Ok(units.into_values().collect())
}

impl<'a> Unit<'a> {
    fn new(object: &'a CountedObject, counted: &CountedUnit) -> Self {
        let notes_path = Path::new(OsStr::from_bytes(&counted.text)).with_extension("gcno");
        Unit { object: &object.object.path, notes_path, counted: counted.clone() }
    }

    /// Makes each function's counts add up.
    pub fn balance(&mut self) -> Result<Balanced> {
        let path = || self.notes_path.clone();
        let bytes = io::read_whole(&self.notes_path)
            .map_err(|cause| Error::NoNotes { path: path(), cause })?;
        let stale = || Error::StaleNotes { path: path() };
        let notes = notes::parse(&bytes)
            .filter(|notes| notes.stamp == self.counted.stamp)
            .ok_or_else(stale)?;
        let graphs: FxHashMap<_, _> = notes
            .graphs
            .iter()
            .map(|graph| ((u64::from(graph.number), graph.hash), graph))
            .collect();

        let mut entries = Vec::new();
        for function in self.counted.functions.iter_mut().filter(|one| !one.counts.is_empty()) {
            let graph = graphs.get(&(function.name, function.hash)).ok_or_else(stale)?;
            if graph.arcs.iter().filter(|arc| arc.has_counter).count() != function.counts.len() {
                return Err(stale());
            }
            let calls = flow::balance(&graph.arcs, &mut function.counts);
            entries.push(Entry {
                symbol: graph.symbol.clone(),
                location: graph.location.clone(),
                calls: calls.count,
                is_balanced: calls.was_balanced,
            });
        }
        Ok(Balanced { notes: bytes, entries })
    }
}
