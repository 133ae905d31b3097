//! Which code the user has chosen for coverage, by `--function`, `--file` and `--exclude`.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_core::names::{Candidate, Glob};

use crate::model::{Caveat, CaveatKind, CoverageOptions};

/// Globs, each of which remembers whether it has matched. That orders nothing.
struct Globs<'a>(Vec<(&'a Glob, AtomicBool)>);

impl<'a> Globs<'a> {
    fn new(globs: &'a [Glob]) -> Self {
        Globs(globs.iter().map(|glob| (glob, AtomicBool::new(false))).collect())
    }

    fn any(&self, matches: impl Fn(&Glob) -> bool) -> bool {
        let mut any = false;
        for (glob, has_matched) in &self.0 {
            if matches(glob) {
                has_matched.store(true, Relaxed);
                any = true;
            }
        }
        any
    }

    fn is_empty_or_any(&self, matches: impl Fn(&Glob) -> bool) -> bool {
        self.0.is_empty() || self.any(matches)
    }

    fn unmatched(&self) -> impl Iterator<Item = &Glob> {
        self.0.iter().filter(|(_, has_matched)| !has_matched.load(Relaxed)).map(|(glob, _)| *glob)
    }
}

pub(crate) struct Choice<'a> {
    functions: Globs<'a>,
    files: Globs<'a>,
    excluded: Globs<'a>,
}

impl<'a> Choice<'a> {
    pub fn new(functions: &'a [Glob], options: &'a CoverageOptions) -> Self {
        Choice {
            functions: Globs::new(functions),
            files: Globs::new(&options.files),
            excluded: Globs::new(&options.excluded),
        }
    }

    /// Whether a function counts. Code that belongs to none has an empty name.
    pub fn keeps(&self, function: &Candidate<'_>) -> bool {
        let by_file = |glob: &Glob| function.file.is_some_and(|file| glob.matches_path_end(file));
        let by_function = |glob: &Glob| {
            glob.selects(function) || glob.is_on_names() && glob.matches_end(function.name)
        };
        let is_excluded = self.excluded.any(|glob| by_file(glob) || by_function(glob));
        let has_chosen_file = self.files.is_empty_or_any(by_file);
        self.functions.is_empty_or_any(by_function) && has_chosen_file && !is_excluded
    }

    /// Whether an object or a notes file is left out, which then need not be there.
    pub fn excludes(&self, path: &Path) -> bool {
        let object = Candidate { name: "", file: None, object: path };
        self.excluded
            .any(|glob| glob.matches_path_end(&path.to_string_lossy()) || glob.selects(&object))
    }

    /// One for each glob that has matched nothing.
    pub fn caveats(&self) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        let kinds = [
            (&self.functions, "function"),
            (&self.files, "file"),
            (&self.excluded, "file or function"),
        ];
        for (globs, what) in kinds {
            for glob in globs.unmatched() {
                let message =
                    format!("no {what} matches `{glob}`; `fdr coverage --all` lists them all");
                caveats.push(Caveat::new(CaveatKind::Filtered, message));
            }
        }
        caveats
    }
}
