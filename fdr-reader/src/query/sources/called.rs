//! Files of which only the calls of functions are known.

use std::sync::Arc;

use fdr_core::names::{Candidate, plain_path};
use rustc_hash::{FxHashMap, FxHashSet};

use super::instances;
use super::own::{self, RustText};
use crate::lines::choice::Choice;
use crate::model::{
    Counted, Function, Object, Options, SourceCoverage, SourceFile, SourceFunction,
};
use crate::open::Contents;
use crate::query::coverage::{Coverage, FileCoverage, FunctionCoverage};
use crate::symbols::inlined::Inlining;

fn source_function(one: &FunctionCoverage, function: &Function) -> SourceFunction {
    let symbol = if function.symbol().is_empty() { function.name() } else { function.symbol() };
    SourceFunction {
        name: function.name().into(),
        symbol: symbol.into(),
        line: one.line,
        last_line: one.line.unwrap_or(0),
        calls: one.calls,
        exact: one.exact,
        may_have_run_inlined: false,
    }
}

/// The same files and functions.
pub fn as_sources(coverage: &Coverage, functions: &[Function]) -> SourceCoverage {
    let file = |file: &FileCoverage| SourceFile {
        path: file.path.clone(),
        functions: file
            .functions
            .iter()
            .map(|one| source_function(one, &functions[one.function.get()]))
            .collect(),
        ..SourceFile::default()
    };
    SourceCoverage { files: coverage.files.iter().map(file).collect(), ..SourceCoverage::default() }
}

/// rustdoc deletes such a binary once it has run.
fn is_doctest(object: &Object) -> bool {
    object.path.to_string_lossy().contains("/rustdoctest")
}

/// Chooses among the functions of a log.
pub struct Called<'a> {
    functions: &'a [Function],
    options: &'a Options,
    choice: &'a Choice<'a>,
    /// A function of theirs whose file is unknown is among the lines.
    objects_with_lines: Vec<&'a Object>,
    inlining: FxHashMap<*const Object, Inlining>,
    /// The objects of the chosen functions that have no file.
    pub unlocated: FxHashSet<&'a Object>,
    /// Whether a chosen function that has no counted call may have run inlined.
    pub may_hide_calls: bool,
}

impl<'a> Called<'a> {
    pub fn new(contents: &'a Contents, counted: &'a Counted, choice: &'a Choice<'a>) -> Self {
        Called {
            functions: &contents.functions,
            options: &contents.options,
            choice,
            objects_with_lines: counted.objects.iter().map(|counted| &counted.object).collect(),
            inlining: FxHashMap::default(),
            unlocated: FxHashSet::default(),
            may_hide_calls: false,
        }
    }

    /// What is chosen of a file.
    pub fn file(&mut self, file: &FileCoverage, everything: bool) -> SourceFile {
        let path = file.path.as_deref();
        let text = match path {
            Some(path) if !everything => RustText::of(path),
            _ => RustText::default(),
        };
        let mut keyed = Vec::new();
        for (index, one) in file.functions.iter().enumerate() {
            let function = &self.functions[one.function.get()];
            if !self.keeps(function, path, everything)
                || !everything
                    && own::is_generated(function.name(), function.symbol(), one.line, &text)
            {
                continue;
            }
            if path.is_none() && !is_doctest(function.object()) {
                self.unlocated.insert(function.object());
            }
            let mut chosen = source_function(one, function);
            chosen.may_have_run_inlined = one.calls == 0 && self.is_inlined(function);
            let key = match one.line {
                Some(line) if !everything => {
                    (line as usize, own::last_name(&plain_path(function.name())).into())
                }
                _ => (index, String::new()),
            };
            keyed.push((key, chosen));
        }
        SourceFile {
            path: file.path.clone(),
            functions: instances::join(keyed),
            ..SourceFile::default()
        }
    }

    fn keeps(&self, function: &Function, file: Option<&str>, everything: bool) -> bool {
        let object = function.object();
        let candidate = Candidate { name: function.name(), file, object: &object.path };
        // `--libc` records it for the sake of the program's times.
        if !everything && object.file_name().starts_with("libc.so") {
            return false;
        }
        if file.is_none() {
            let has_lines = self.objects_with_lines.iter().any(|other| other.path == object.path);
            if has_lines || !everything && (is_doctest(object) || candidate.is_foreign()) {
                return false;
            }
        }
        self.choice.keeps(&candidate) && !self.choice.excludes(&object.path)
    }

    fn is_inlined(&mut self, function: &Function) -> bool {
        // A macro function counts its calls wherever they are.
        if function.address() == 0 {
            return false;
        }
        let find = || Inlining::of(function.object(), self.options);
        let inlining = self.inlining.entry(Arc::as_ptr(&function.object)).or_insert_with(find);
        let original = function.symbol().split('.').next().unwrap_or_default();
        let is_inlined =
            inlining.symbols.contains(function.symbol()) || inlining.symbols.contains(original);
        self.may_hide_calls |= is_inlined || inlining.is_possible();
        is_inlined
    }
}
