//! Each function's source file and line: from the log for a macro function, and otherwise from DWARF.

use std::sync::Arc;

use fdr_core::dwarf;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::{by_object, matching_files};
use crate::model::{Caveat, CaveatKind, Function, FunctionIndex, Location, Options};

/// Where each function is in its source file, as far as that is known.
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

    pub(crate) fn of<'a>(functions: impl Iterator<Item = &'a Function>, options: &Options) -> Self {
        let mut locations = Locations::default();
        let mut wanted = Vec::new();
        let mut located = FxHashSet::default();
        for function in functions {
            if let Some(known) = &function.location {
                locations.found.insert(function.index, known.clone());
                located.insert(Arc::as_ptr(&function.object));
            } else if function.address != 0 {
                wanted.push(function);
            }
        }
        // The recorder has found all that there is in those objects.
        wanted.retain(|function| !located.contains(&Arc::as_ptr(&function.object)));
        for own in by_object(wanted) {
            locations.add_object(&own, options);
        }
        locations
    }

    /// Locates functions of one object, by the first of its files that has a line for any.
    fn add_object(&mut self, functions: &[&Function], options: &Options) {
        let object = functions[0].object();
        let files = matching_files(object, options);
        let has_file = !files.is_empty();
        let addresses: Vec<_> = functions.iter().map(|function| function.address).collect();
        for file in &files {
            let Ok(file) = object::File::parse(file) else { continue };
            let lines = dwarf::first_lines(&file, &addresses);
            if lines.iter().any(Option::is_some) {
                for (function, line) in functions.iter().zip(lines) {
                    self.found
                        .extend(line.map(|(file, line)| (function.index, Location { file, line })));
                }
                return;
            }
        }
        let why = if has_file {
            "has no debug information; build it with -g, or give --debug-dir"
        } else if object.path.exists() {
            "has changed since the recording; restore that build, or give --debug-dir"
        } else {
            "is gone; put it back, or give --debug-dir"
        };
        let message = format!("no source lines: {} {why}", object.path.display());
        self.caveats.push(Caveat::new(CaveatKind::Symbols, message));
    }
}
