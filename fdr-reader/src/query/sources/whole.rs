//! Puts the files of both kinds together.

use super::called::Called;
use super::lined::{self, Doubts};
use super::{caveats, own};
use crate::error::Result;
use crate::lines::choice::Choice;
use crate::lines::{gcc, llvm};
use crate::model::{Caveat, CoverageOptions, SourceCoverage, SourceFile};
use crate::open::{self, Contents};
use crate::query::coverage;
use crate::symbols::Locations;

/// `of_log` are the log's own caveats.
pub fn coverage(
    contents: &Contents,
    locations: &Locations,
    of_log: &[Caveat],
    options: &CoverageOptions,
) -> Result<SourceCoverage> {
    let choice = Choice::new(&contents.options.functions, options);
    let counted = open::lines::read(&contents.index.files, &contents.index.recordings)?;
    let mut measured = gcc::measure(&counted, &choice)?;
    measured.add(llvm::measure(&counted, &choice, &contents.options)?);
    let doubts = Doubts::of(contents, &counted)?;
    let mut by_calls = coverage::coverage(&contents.functions, locations);
    by_calls
        .files
        .retain(|file| file.path.as_ref().is_none_or(|path| !measured.0.contains_key(path)));
    let mut called = Called::new(contents, &counted, &choice);

    let here = std::env::current_dir().unwrap_or_default();
    let mut gather = |takes_foreign: bool| {
        let is_wanted = |path: &str| takes_foreign || own::is_own_file(path, &here);
        let mut files = Vec::<SourceFile>::new();
        for (path, file) in measured.0.iter().filter(|(path, _)| is_wanted(path)) {
            files.push(lined::file(path, file, &doubts, options.everything));
        }
        for file in by_calls.files.iter().filter(|file| file.path.as_deref().is_none_or(is_wanted))
        {
            files.push(called.file(file, options.everything));
        }
        files.retain(|file| !file.functions.is_empty() || !file.lines.is_empty());
        files
    };
    let mut files = gather(options.everything);
    if files.is_empty() {
        // Whoever has chosen only such code wants it counted.
        files = gather(true);
    }
    files.sort_by_key(|file| (file.path.is_none(), file.path.clone()));

    let mut result =
        SourceCoverage { files, caveats: Vec::new(), has_partial_calls: counted.has_partial_calls };
    let mut all = caveats::of_log(contents, of_log);
    all.extend(locations.caveats_about(|object| called.unlocated.contains(object)).cloned());
    all.extend(choice.caveats());
    all.extend(caveats::of_counters(&counted));
    all.extend(caveats::of_result(&result, called.may_hide_calls));
    result.caveats = all;
    Ok(result)
}
