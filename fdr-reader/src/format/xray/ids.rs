//! Gives XRay's functions their ids in the fdr log, and checks the log against its map.
//!
//! A function is *near* if a table can reach XRay's id, which it then keeps. The *far* ones, such as
//! those of shared libraries, which have their object's number in the high bits, go in a second table.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fdr_core::sled_map::Kind;
use fdr_core::{FunctionId, table};
use rustc_hash::FxHashMap;

use super::map::MapFunction;
use super::map_file::{self, MapFile};
use crate::error::{Error, Result};
use crate::format::write::{FunctionEntry, LogWriter, ObjectEntry};

/// Ids up to this keep their number even if no map has so many.
const MIN_NEAR_IDS: usize = 1 << 18;
/// An id from here up is of a shared library.
const FIRST_FOREIGN_ID: u32 = 1 << 24;

#[derive(Default)]
pub(super) struct Ids {
    file: Option<MapFile>,
    /// By XRay's id, up to `last_near`.
    near: Vec<Option<MapFunction>>,
    last_near: usize,
    far: Vec<MapFunction>,
    far_indices: FxHashMap<u32, usize>,
    has_foreign_ids: bool,
}

impl Ids {
    /// Starts with the functions of the map at `path`, if there is one.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut ids = Ids { last_near: MIN_NEAR_IDS, ..Ids::default() };
        if let Some(path) = path {
            let unusable = |why| Error::InstrMap { path: path.to_owned(), why };
            let (file, map) = map_file::read(path).map_err(unusable)?;
            ids.file = Some(file);
            ids.last_near = map.len().max(MIN_NEAR_IDS);
            for (id, function) in map {
                ids.add(id, function);
            }
        }
        Ok(ids)
    }

    pub fn has_map(&self) -> bool {
        self.file.is_some()
    }

    /// Whether the log has calls in shared libraries that the map does not have.
    pub fn has_foreign_ids(&self) -> bool {
        self.has_foreign_ids
    }

    fn add(&mut self, id: u32, mut function: MapFunction) {
        if function.name.is_empty() && function.address == 0 {
            function.name = format!("#{id}");
        }
        if id as usize <= self.last_near {
            self.near.resize(self.near.len().max(id as usize + 1), None);
            self.near[id as usize] = Some(function);
        } else {
            self.far_indices.insert(id, self.far.len());
            self.far.push(function);
        }
    }

    #[inline]
    fn find(&self, id: u32) -> Option<(FunctionId, &MapFunction)> {
        if id as usize <= self.last_near {
            return Some((FunctionId(id), self.near.get(id as usize)?.as_ref()?));
        }
        let index = *self.far_indices.get(&id)?;
        Some((FunctionId((self.last_near + 1 + index) as u32), &self.far[index]))
    }

    /// The fdr id for XRay's `id`, which the log at `log` has in a record that only `sled` makes.
    #[inline]
    pub fn resolve(&mut self, id: u32, sled: Option<Kind>, log: &Path) -> Result<FunctionId> {
        if let Some((own, function)) = self.find(id)
            && sled.is_none_or(|sled| function.has_sled(sled))
        {
            return Ok(own);
        }
        self.invent(id, sled, log)
    }

    #[cold]
    fn invent(&mut self, id: u32, sled: Option<Kind>, log: &Path) -> Result<FunctionId> {
        let is_known = self.find(id).is_some();
        if let Some(file) = &self.file
            && (is_known || id < FIRST_FOREIGN_ID)
        {
            let why = if !is_known {
                format!("the log calls function {id}, which the map lacks")
            } else if sled == Some(Kind::Tail) {
                format!("function {id} makes a tail call only in the log")
            } else {
                format!("function {id} logs an argument only in the log")
            };
            return Err(Error::WrongMap { map: file.given.clone(), log: log.to_owned(), why });
        }
        if self.far.len() >= MIN_NEAR_IDS {
            let found = "it starts as an XRay log, but its function ids are noise";
            return Err(Error::NotALog { path: log.to_owned(), found });
        }
        self.has_foreign_ids |= self.has_map();
        self.add(id, MapFunction::unknown());
        self.resolve(id, sled, log)
    }

    /// Writes the Object blocks, and the Program block if the binary is known.
    pub fn write(&self, log: &mut LogWriter<impl Write>) -> Result<()> {
        let mut object = ObjectEntry::default();
        if let Some(file) = &self.file {
            object.path = file.path.as_os_str().as_bytes();
            object.build_id = &file.build_id;
            object.file_size = file.size;
            object.modified = file.modified;
            if file.is_binary {
                log.program(0, 0, object.path)?;
            }
        }
        let hidden = FunctionEntry { flags: table::Function::HIDDEN, ..Default::default() };
        let mut near = Vec::new();
        for function in self.near.iter().skip(1) {
            near.push(function.as_ref().map_or(hidden.clone(), entry));
        }
        log.object(&object, &near)?;
        if !self.far.is_empty() {
            let first_function = FunctionId(self.last_near as u32 + 1);
            let object = ObjectEntry { first_function, path: b"libraries", ..Default::default() };
            let far: Vec<_> = self.far.iter().map(entry).collect();
            log.object(&object, &far)?;
        }
        Ok(())
    }
}

fn entry(function: &MapFunction) -> FunctionEntry<'_> {
    FunctionEntry { address: function.address, ..FunctionEntry::named(&function.name) }
}
