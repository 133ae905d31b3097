//! Each function's source file and line: from the log for a macro function, and otherwise from DWARF.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fdr_core::dwarf;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::{by_object, matching_files, why_unusable};
use crate::model::{Caveat, CaveatKind, Function, FunctionIndex, Location, Object, Options};

/// Where each function is in its source file, as far as that is known.
#[derive(Debug, Default)]
pub struct Locations {
    found: FxHashMap<FunctionIndex, Location>,
    caveats: Vec<Caveat>,
    /// The object that each caveat is about.
    unlocated: Vec<Arc<Object>>,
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

    /// The caveats about the objects that `matter`.
    pub(crate) fn caveats_about(
        &self,
        matters: impl Fn(&Object) -> bool,
    ) -> impl Iterator<Item = &Caveat> {
        let all = self.caveats.iter().zip(&self.unlocated);
        all.filter(move |(_, object)| matters(object)).map(|(caveat, _)| caveat)
    }

    pub(crate) fn of<'a>(functions: impl Iterator<Item = &'a Function>, options: &Options) -> Self {
        let mut locations = Locations::default();
        let mut wanted = Vec::new();
        let mut located = FxHashSet::default();
        let mut relative = Vec::new();
        for function in functions {
            if let Some(known) = &function.location {
                locations.found.insert(function.index, known.clone());
                located.insert(Arc::as_ptr(&function.object));
                if function.address == 0 && Path::new(&*known.file).is_relative() {
                    relative.push(function);
                }
            } else if function.address != 0 {
                wanted.push(function);
            }
        }
        for own in by_object(wanted) {
            if !locations.add_object(&own, options)
                && !located.contains(&Arc::as_ptr(&own[0].object))
            {
                locations.add_caveat(&own[0].object, options);
            }
        }
        for own in by_object(relative) {
            locations.make_absolute(&own, options);
        }
        locations
    }

    /// The path of a macro function's file counts from where rustc ran. Without DWARF, that is taken to be the
    /// nearest directory above the binary, or else above the present one, that has the file.
    fn make_absolute(&mut self, functions: &[&Function], options: &Options) {
        let object = functions[0].object();
        let files = matching_files(object, options);
        let from_dwarf =
            files.iter().find_map(|file| dwarf::workspace(&object::File::parse(file).ok()?));
        let here = std::env::current_dir().unwrap_or_default();
        let search = |file: &str| {
            let mut roots = object.path.ancestors().chain(here.ancestors());
            roots.find(|root| root.join(file).is_file()).map(PathBuf::from)
        };
        let mut paths = FxHashMap::default();
        for function in functions {
            let Some(location) = self.found.get_mut(&function.index) else { continue };
            let path = paths.entry(location.file.clone()).or_insert_with_key(|file| {
                let root = from_dwarf.clone().or_else(|| search(file)).unwrap_or_default();
                dwarf::tidy(&root.join(&**file))
            });
            location.file = path.clone();
        }
    }

    /// Locates functions of one object, by the first of its files that has a line for any. Says whether one has.
    fn add_object(&mut self, functions: &[&Function], options: &Options) -> bool {
        let files = matching_files(functions[0].object(), options);
        let addresses: Vec<_> = functions.iter().map(|function| function.address).collect();
        for file in &files {
            let Ok(file) = object::File::parse(file) else { continue };
            let lines = dwarf::first_lines(&file, &addresses);
            if lines.iter().any(Option::is_some) {
                for (function, line) in functions.iter().zip(lines) {
                    self.found
                        .extend(line.map(|(file, line)| (function.index, Location { file, line })));
                }
                return true;
            }
        }
        false
    }

    fn add_caveat(&mut self, object: &Arc<Object>, options: &Options) {
        let why = if matching_files(object, options).is_empty() {
            why_unusable(object)
        } else {
            "has no debug information; build it with -g, or give --debug-dir"
        };
        let message = format!("no source lines: {} {why}", object.path.display());
        self.caveats.push(Caveat::new(CaveatKind::Symbols, message));
        self.unlocated.push(object.clone());
    }
}
