//! Files of which only the calls of functions are known.

use std::sync::Arc;

use fdr_core::names::{Candidate, plain_path};
use rustc_hash::{FxHashMap, FxHashSet};

use super::instances;
use super::own::{self, RustText};
use crate::lines::choice::Choice;
use crate::model::{Function, Object, Options, SourceCoverage, SourceFile, SourceFunction};
use crate::query::coverage::{Coverage, FileCoverage, FunctionCoverage};
use crate::symbols::inlined;

fn source_function(one: &FunctionCoverage, function: &Function) -> SourceFunction {
    let symbol = if function.symbol().is_empty() { function.name() } else { function.symbol() };
    SourceFunction {
        name: function.name().into(),
        symbol: symbol.into(),
        line: one.line,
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

/// Chooses among the functions of a log.
pub struct Called<'a> {
    pub functions: &'a [Function],
    pub options: &'a Options,
    pub choice: &'a Choice<'a>,
    /// Those that have line counters. A function of theirs whose file is unknown is among the lines.
    pub objects_with_lines: Vec<&'a Object>,
    /// The objects of the chosen functions that have no file.
    pub unlocated: FxHashSet<&'a Object>,
    /// The symbols of each object that have been inlined.
    pub inlined: FxHashMap<*const Object, FxHashSet<String>>,
}

impl<'a> Called<'a> {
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
            if path.is_none() {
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
        if file.is_none() {
            let has_lines = self.objects_with_lines.iter().any(|other| other.path == object.path);
            let is_of_doctest = object.path.to_string_lossy().contains("/rustdoctest");
            if has_lines || !everything && (is_of_doctest || candidate.is_foreign()) {
                return false;
            }
        }
        self.choice.keeps(&candidate)
    }

    fn is_inlined(&mut self, function: &Function) -> bool {
        // A macro function counts its calls wherever they are.
        if function.address() == 0 {
            return false;
        }
        let find = || inlined::symbols(function.object(), self.options);
        let symbols = self.inlined.entry(Arc::as_ptr(&function.object)).or_insert_with(find);
        let original = function.symbol().split('.').next().unwrap_or_default();
        symbols.contains(function.symbol()) || symbols.contains(original)
    }
}
