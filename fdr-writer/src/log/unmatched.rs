//! Tells the user of the globs among the options that select no function of any process.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::names::{Glob, plain_path};
use fdr_core::table::{Function, Object};

use super::functions::Demangle;
use super::live::Log;
use crate::config::Config;
use crate::sys;

/// How many names are offered.
const NEAREST: usize = 3;

/// A name that is less like the glob, in hundredths, is not offered.
const LEAST_LIKENESS: u32 = 60;

/// Longer words are compared by their start.
const COMPARED_CHARACTERS: usize = 64;

/// Prints them while the program runs, unless that has been done. A library may yet be loaded.
pub fn warn_early(log: &Log, config: &Config, demangle: Demangle) {
    let messages = messages(log, config, demangle, " so far");
    // Only keeps them from being printed twice.
    if !messages.is_empty() && log.control().has_told_unmatched.swap(1, Relaxed) == 0 {
        for message in messages {
            sys::warn(message.replace(char::is_control, "?"));
        }
    }
}

/// Adds them to the notices, at the end.
pub fn notice(log: &Log, config: &Config, demangle: Demangle) {
    log.notices().print();
    for message in messages(log, config, demangle, "") {
        log.notices().add(message);
    }
    if log.control().has_told_unmatched.load(Relaxed) != 0 {
        log.notices().take_as_printed();
    }
}

fn messages(log: &Log, config: &Config, demangle: Demangle, when: &str) -> Vec<String> {
    let objects = || log.functions().objects();
    let mut messages = Vec::new();
    for glob in &config.patch.objects {
        if !objects().any(|object| glob.matches_file(&object.path())) {
            messages.push(format!(
                "--patch='{glob}' matches no library that was patched{when}; a glob matches the whole file name, \
                 so try '{}'",
                widened(glob)
            ));
        }
    }
    for (option, glob) in config.globs() {
        if !objects().any(|object| object.matching(glob, demangle).next().is_some()) {
            let mut cure = cure(log, glob, demangle);
            if objects().any(|object| object.kind() == Object::SPANS) {
                cure += "; a span is known only once the program has reached it";
            }
            messages.push(format!("--{option} '{glob}' matches no function{when}; {cure}"));
        }
    }
    messages
}

fn widened(glob: &Glob) -> String {
    format!("*{}*", glob.to_string().trim_matches('*'))
}

fn cure(log: &Log, glob: &Glob, demangle: Demangle) -> String {
    if glob.is_on_files() {
        return "file: needs a program that was built with -g, and `fdr coverage` lists its files"
            .into();
    }
    if !glob.is_on_names() {
        return "`fdr info` lists the objects".into();
    }
    match &nearest_names(log, glob, demangle)[..] {
        [] => format!("a glob matches the whole name, so try '{}'", widened(glob)),
        names => format!("a glob matches the whole name, and the nearest are {}", names.join(", ")),
    }
}

fn nearest_names(log: &Log, glob: &Glob, demangle: Demangle) -> Vec<String> {
    let last_word = |path: &str| {
        let word = path.rsplit("::").next().unwrap_or(path).replace('*', "").to_lowercase();
        String::from_iter(word.chars().take(COMPARED_CHARACTERS))
    };
    let (wanted, wide) = (last_word(&plain_path(&glob.to_string())), Glob::new(&widened(glob)));
    // By how unlike they are.
    let mut nearest = BTreeSet::new();
    for object in log.functions().objects() {
        for index in
            (0..object.count()).filter(|&index| object.flags(index) & Function::HIDDEN == 0)
        {
            let path = plain_path(&object.name(index, demangle)).into_owned();
            let likeness =
                (100.0 * strsim::normalized_damerau_levenshtein(&wanted, &last_word(&path))) as u32;
            let is_inside = wide.matches(&path);
            if is_inside || likeness >= LEAST_LIKENESS {
                nearest.insert((!is_inside, 100 - likeness, path.len(), path));
            }
            if nearest.len() > NEAREST {
                nearest.pop_last();
            }
        }
    }
    nearest.into_iter().map(|(.., path)| path).collect()
}
