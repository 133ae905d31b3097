//! Tells apart the functions that ran and have one symbol, by the first detail in which all differ.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use fdr_core::table;
use rustc_hash::{FxHashMap, FxHashSet};

use super::locations::Locations;
use crate::model::{Function, FunctionIndex, Options};
use crate::text;

/// The labels of the functions whose names are not enough.
pub(crate) struct Labels(FxHashMap<FunctionIndex, String>);

/// One way to describe a function, if it applies.
type Detail<'a> = &'a dyn Fn(&Function) -> Option<String>;

impl Labels {
    pub fn of(functions: &[Function], options: &Options) -> Self {
        let mut namesakes = BTreeMap::<&str, Vec<&Function>>::new();
        for function in functions {
            if function.calls > 0 && !function.symbol.is_empty() {
                namesakes.entry(&function.symbol).or_default().push(function);
            }
        }
        namesakes.retain(|_, group| group.len() > 1);
        // DWARF is slow to read, and the objects' names are often enough.
        let locations =
            LazyCell::new(|| Locations::of(namesakes.values().flatten().copied(), options));
        let file_and_line = |function: &Function| {
            let at = locations.get(function.index)?;
            Some((at.file.rsplit('/').next()?.to_owned(), at.line))
        };
        let details: [Detail<'_>; 6] = [
            &|one| Some(one.object.file_name().into()),
            &|one| file_and_line(one).map(|(file, _)| file),
            &|one| file_and_line(one).map(|(file, line)| format!("{file}:{line}")),
            &|one| Some(format!("build {}", text::hex(one.object.build_id.get(..4)?))),
            &|one| Some(format!("{}+{:#x}", one.object.file_name(), one.address)),
            &|one| Some(format!("#{}", one.index.0)),
        ];
        let mut labels = FxHashMap::default();
        for group in namesakes.values() {
            let tags = details.iter().find_map(|&detail| distinct(group, detail));
            for (function, tag) in group.iter().zip(tags.unwrap_or_default()) {
                labels.insert(function.index, format!("{} ({tag})", function.name()));
            }
        }
        // A function that does more than to make its future has the name of that too.
        let ran = || functions.iter().filter(|function| function.calls > 0);
        let mut bodies = FxHashMap::<_, Vec<_>>::default();
        for body in ran().filter(|function| function.async_flags & table::Function::ASYNC_BODY != 0)
        {
            bodies.entry(body.name()).or_default().push(body.index);
        }
        if !bodies.is_empty() {
            for maker in ran().filter(|function| !function.is_async()) {
                for &body in bodies.get(maker.name()).into_iter().flatten() {
                    labels.insert(body, format!("{} (async)", maker.name()));
                }
            }
        }
        Labels(labels)
    }

    pub fn get<'a>(&'a self, function: &'a Function) -> &'a str {
        match self.0.get(&function.index) {
            Some(label) => label,
            None => function.name(),
        }
    }
}

/// The detail of each function, if all have it and no two share it.
fn distinct(group: &[&Function], detail: Detail<'_>) -> Option<Vec<String>> {
    let tags: Vec<_> = group.iter().map(|function| detail(function)).collect::<Option<_>>()?;
    let different: FxHashSet<_> = tags.iter().collect();
    (different.len() == tags.len()).then_some(tags)
}
