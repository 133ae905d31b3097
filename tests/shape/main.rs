//! Holds the source to the map in `docs/architecture.md`.

mod map;
mod source;

use std::collections::BTreeMap;

use map::Crate;
use source::{File, Module};

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// The place in the map of a module's top folder or file. The crate's root is above them all.
fn layer(krate: &Crate, module: &Module) -> Option<usize> {
    krate.layers.iter().position(|layer| Some(layer) == module.first())
}

#[test]
fn the_map_has_every_layer() {
    for krate in map::crates() {
        let mut found: Vec<String> = Vec::new();
        for file in source::files(&krate.directory) {
            found.extend(file.module.first().cloned());
        }
        found.sort();
        found.dedup();
        let mut listed = krate.layers.clone();
        listed.sort();
        assert_eq!(listed, found, "the layers of {}", krate.name);
    }
}

#[test]
fn crates_depend_downwards() {
    let crates = map::crates();
    let mut faults = Vec::new();
    for (index, krate) in crates.iter().enumerate() {
        let dependencies = krate.dependencies();
        for above in &crates[..index] {
            if dependencies.contains(&above.name) {
                faults.push(format!("{} depends on {}", krate.name, above.name));
            }
        }
        let uses = |name: &str| dependencies.iter().any(|dependency| dependency == name);
        let may_use_both = ["fdr", "fdr-supervise"].contains(&&*krate.name);
        let is_recorder = uses("fdr-writer") || krate.name == "fdr-writer";
        if is_recorder && uses("fdr-reader") && !may_use_both {
            faults.push(format!("{} joins the writer and the reader", krate.name));
        }
    }
    assert_none(&faults);
}

#[test]
fn imports_point_down() {
    let mut faults = Vec::new();
    for krate in map::crates() {
        for file in source::files(&krate.directory) {
            for import in &file.imports {
                if layer(&krate, import) < layer(&krate, &file.module) {
                    faults.push(format!("{} imports crate::{}", file.name, import.join("::")));
                }
            }
        }
    }
    assert_none(&faults);
}

/// A chain of imports from the last of `chain` back to its first.
fn circle<'a>(
    files: &BTreeMap<&Module, &'a File>,
    chain: &mut Vec<&'a File>,
    seen: &mut Vec<&'a Module>,
) -> bool {
    for import in &chain[chain.len() - 1].imports {
        if *import == chain[0].module {
            return true;
        }
        if !seen.contains(&import) {
            seen.push(import);
            chain.push(files[import]);
            if circle(files, chain, seen) {
                return true;
            }
            chain.pop();
        }
    }
    false
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut faults = Vec::new();
    for krate in map::crates() {
        let files = source::files(&krate.directory);
        let by_module = files.iter().map(|file| (&file.module, file)).collect();
        for file in &files {
            let mut chain = vec![file];
            if circle(&by_module, &mut chain, &mut Vec::new()) {
                let names: Vec<&str> = chain.iter().map(|file| &*file.name).collect();
                faults.push(names.join(" -> "));
            }
        }
    }
    assert_none(&faults);
}

/// A method in another file is a dependency that no import shows.
#[test]
fn a_type_has_its_methods_in_its_own_file() {
    let mut faults = Vec::new();
    for file in all_files() {
        for name in &file.extended_types {
            if !file.defined_types.contains(name) {
                faults.push(format!("{} adds methods to {name}", file.name));
            }
        }
    }
    assert_none(&faults);
}

fn all_files() -> impl Iterator<Item = File> {
    map::crates().into_iter().flat_map(|krate| source::files(&krate.directory))
}

/// The lines of code that hold one of `words`.
fn lines_with(file: &File, words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for (number, line) in (1..).zip(file.text.lines()) {
        let is_comment = line.trim_start().starts_with("//");
        if !is_comment && words.iter().any(|word| line.contains(word)) {
            found.push(format!("{}:{number}: {}", file.name, line.trim()));
        }
    }
    found
}

#[test]
fn only_arch_knows_the_cpu() {
    let words = ["x86_64", "X86_64", "iced_x86", " asm!", "::asm!", "naked_asm!"];
    let mut faults = Vec::new();
    for file in all_files() {
        if !file.module.iter().any(|folder| folder == "arch") {
            faults.extend(lines_with(&file, &words));
        }
    }
    assert_none(&faults);
}

#[test]
fn effects_and_conditions_are_statements() {
    let mut faults = Vec::new();
    for file in all_files() {
        faults.extend(lines_with(&file, &[".filter(|_|", "match () {"]));
        // A parallel loop has no other form.
        if !file.text.contains("use rayon::") {
            faults.extend(lines_with(&file, &[".for_each("]));
        }
    }
    assert_none(&faults);
}
