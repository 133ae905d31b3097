//! The compilation units of all objects, each once, and each held against its notes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{flow, notes};
use crate::error::{Error, Result};
use crate::io;
use crate::model::{Compiler, Counted, CountedUnit};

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
    /// The symbols of the functions whose counts did not add up.
    pub mended: FxHashSet<String>,
}

/// By path, without those whose object or notes are excluded.
pub fn all(counted: &Counted, is_excluded: impl Fn(&Path) -> bool) -> Result<Vec<Unit<'_>>> {
    let mut units = BTreeMap::<PathBuf, Unit<'_>>::new();
    for object in counted.by(Compiler::Gcc).filter(|one| !is_excluded(&one.object.path)) {
        for unit in &object.units {
            let notes_path = Path::new(OsStr::from_bytes(&unit.text)).with_extension("gcno");
            if is_excluded(&notes_path) {
                continue;
            }
            match units.entry(notes_path.clone()) {
                Entry::Vacant(new) => {
                    new.insert(Unit {
                        object: &object.object.path,
                        notes_path,
                        counted: unit.clone(),
                    });
                }
                Entry::Occupied(mut known) if known.get().counted.stamp == unit.stamp => {
                    known.get_mut().counted.add(unit);
                }
                Entry::Occupied(_) => return Err(Error::TwoBuilds { notes: notes_path }),
            }
        }
    }
    Ok(units.into_values().collect())
}

impl Unit<'_> {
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

        let mut mended = FxHashSet::default();
        for function in self.counted.functions.iter_mut().filter(|one| !one.counts.is_empty()) {
            let graph = graphs.get(&(function.name, function.hash)).ok_or_else(stale)?;
            if graph.arcs.iter().filter(|arc| arc.has_counter).count() != function.counts.len() {
                return Err(stale());
            }
            if !flow::balance(&graph.arcs, &mut function.counts) {
                mended.insert(graph.symbol.clone());
            }
        }
        Ok(Balanced { notes: bytes, mended })
    }
}
