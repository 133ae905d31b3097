//! What a gcc or clang command line asks for, as far as `fdr cc` has to know.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use crate::toolchain::arch;

/// Response files can name themselves. The compiler reports that; we only have to stop.
const MAX_RESPONSE_FILES: usize = 2000;

/// Options whose value is the next word, which is then neither an input nor an option.
const TAKES_VALUE: &str = "-o -I -L -D -U -A -B -F -T -e -u -z -MF -MT -MQ -MJ -Xlinker -Xclang \
    -Xassembler -Xpreprocessor -Xanalyzer -mllvm -include -include-pch -imacros -isystem -iquote \
    -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib -ivfsoverlay \
    -aux-info -dumpbase -dumpbase-ext -dumpdir -specs -wrapper -arch -rpath -resource-dir \
    --param --sysroot --output --config --serialize-diagnostics";

/// The starts of the flags that put counters into the code.
const PROFILE_FLAGS: [&str; 5] = [
    "-fprofile-generate",
    "-fprofile-instr-generate",
    "-fcs-profile-generate",
    "-fcondition-coverage",
    "-fpath-coverage",
];

const HEADER_EXTENSIONS: [&str; 9] = ["h", "hh", "H", "hp", "hxx", "hpp", "HPP", "h++", "tcc"];

/// What the command makes. Of two that a line asks for, the compiler makes the earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Goal {
    /// Nothing: there is no input, as with `--version`.
    Query,
    /// No code: preprocessed source, dependencies or diagnostics.
    Text,
    Assembly,
    /// Object files or precompiled headers.
    Objects,
    /// One object file out of several, by `-r`.
    Partial,
    Library,
    #[default]
    Executable,
}

#[derive(Default)]
pub struct Line {
    pub goal: Goal,
    pub is_static: bool,
    /// Links without the C library or its start-up code.
    pub freestanding: bool,
    /// Has `-finstrument-functions`, whose calls are recorded without sleds.
    pub hooks: bool,
    /// Has `-fpatchable-function-entry`.
    pub patchable_entries: bool,
    /// Has `-pg`.
    pub gprof: bool,
    /// Asks for gcov's counters itself.
    pub own_gcov: bool,
    /// Asks for the counters of LLVM's profile runtime itself. gcc takes some of those flags for gcov's.
    pub own_profile: bool,
    /// The flags that choose the target.
    pub target: Vec<String>,
    /// The names of gcc's spec files.
    pub specs: Vec<String>,
}

impl Line {
    pub fn read(words: &[OsString]) -> Line {
        let mut line = Line::default();
        // The furthest that any input can go.
        let mut reach = Goal::Query;
        let mut language = String::from("none");
        let mut words = expand(words).into_iter();
        while let Some(word) = words.next() {
            let mut stop_at = |goal| line.goal = line.goal.min(goal);
            match word.as_str() {
                "-E" | "-M" | "-MM" | "-fsyntax-only" | "--preprocess" | "--analyze" => {
                    stop_at(Goal::Text)
                }
                "-S" | "--assemble" => stop_at(Goal::Assembly),
                "-c" | "--compile" | "--precompile" | "-emit-ast" => stop_at(Goal::Objects),
                "-r" => stop_at(Goal::Partial),
                "-shared" | "--shared" => stop_at(Goal::Library),
                "-static" | "--static" | "-static-pie" | "--static-pie" => line.is_static = true,
                "-nostdlib" | "-nodefaultlibs" | "-nostartfiles" | "-nolibc" => {
                    line.freestanding = true
                }
                "-finstrument-functions" | "-finstrument-functions-after-inlining" => {
                    line.hooks = true
                }
                "-fno-instrument-functions" => line.hooks = false,
                "-pg" | "-p" => line.gprof = true,
                "--coverage" | "-coverage" | "-fprofile-arcs" => line.own_gcov = true,
                flag if PROFILE_FLAGS.iter().any(|own| flag.starts_with(own)) => {
                    line.own_profile = true
                }
                flag if arch::MODE_FLAGS.contains(&flag) => line.target.push(word),
                "-target" => {
                    line.target.push(word);
                    line.target.extend(words.next());
                }
                "-x" => language = words.next().unwrap_or_default(),
                _ if TAKES_VALUE.split(' ').any(|option| option == word) => {
                    words.next();
                }
                _ if word.starts_with("-fpatchable-function-entry=") => {
                    line.patchable_entries = true
                }
                _ if word.starts_with("--target=") => line.target.push(word),
                _ if word.starts_with("-specs=") => line.specs.push(word),
                _ if word.starts_with("-x") => language = word[2..].into(),
                _ if word.starts_with("-Wl,") => {
                    for part in word.split(',') {
                        if ["-r", "--relocatable"].contains(&part) {
                            stop_at(Goal::Partial);
                        } else if part.ends_with(".a") || part.ends_with(".o") {
                            reach = Goal::Executable;
                        }
                    }
                }
                _ if word.starts_with("-l") => reach = Goal::Executable,
                _ if word.starts_with('-') && word != "-" => {}
                _ if is_header(&word, &language) => reach = reach.max(Goal::Objects),
                _ => reach = Goal::Executable,
            }
        }
        line.goal = line.goal.min(reach);
        line
    }
}

fn is_header(file: &str, language: &str) -> bool {
    let extension = Path::new(file).extension().unwrap_or_default();
    language.ends_with("-header")
        || (language == "none" && HEADER_EXTENSIONS.iter().any(|header| extension == *header))
}

/// Replaces each `@file` by the words in it.
fn expand(words: &[OsString]) -> Vec<String> {
    let mut pending: Vec<String> = words.iter().rev().map(|w| w.to_string_lossy().into()).collect();
    let mut expanded = Vec::new();
    let mut files = 0;
    while let Some(word) = pending.pop() {
        // Reading a pipe would take its contents from the compiler.
        if let Some(file) = word.strip_prefix('@')
            && files < MAX_RESPONSE_FILES
            && Path::new(file).is_file()
            && let Ok(text) = fs::read(file)
        {
            files += 1;
            pending.extend(split(&String::from_utf8_lossy(&text)).into_iter().rev());
        } else {
            expanded.push(word);
        }
    }
    expanded
}

/// Splits a response file. Unlike in a shell, a backslash also escapes inside single quotes.
fn split(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            ('\'' | '"', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (_, Some(open)) if c == open => quote = None,
            (_, None) if c.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

/// A flag and a path as one word.
pub fn joined(flag: &str, path: &Path) -> OsString {
    let mut word = OsString::from(flag);
    word.push(path);
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goals() {
        for (words, goal) in [
            ("-v", Goal::Query),
            ("-O2 -I include -Wl,--version", Goal::Query),
            ("-c -MM a.c", Goal::Text),
            ("-c -S a.c", Goal::Assembly),
            ("-shared -c -MD -MF a.d a.c", Goal::Objects),
            ("all.h -o all.h.gch", Goal::Objects),
            ("-x c++-header all -o all.gch", Goal::Objects),
            ("a.o -Wl,-r", Goal::Partial),
            ("-shared -Wl,--whole-archive,liba.a", Goal::Library),
            ("-xc a.h", Goal::Executable),
            ("-x c -", Goal::Executable),
            ("a.o -Xlinker -E -o -c", Goal::Executable),
        ] {
            let line = Line::read(&words.split(' ').map(Into::into).collect::<Vec<_>>());
            assert_eq!(line.goal, goal, "{words}");
        }
    }

    #[test]
    fn response_files_are_split_as_gcc_does() {
        assert_eq!(split("a\\ b \"c 'd\"\n-o '' '\\''"), ["a b", "c 'd", "-o", "", "'"]);
    }
}
