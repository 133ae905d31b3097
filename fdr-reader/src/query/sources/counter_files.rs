//! The line counters as files for the compilers' own tools.

use std::path::Path;

use super::caveats;
use crate::error::{Error, Result};
use crate::lines::files::CounterFiles;
use crate::lines::{gcc, llvm};
use crate::model::{Caveat, CaveatKind, Compiler, Counted};
use crate::open::{self, Contents};
use crate::text::count;

pub fn gcda(contents: &Contents, of_log: &[Caveat], directory: &Path) -> Result<CounterFiles> {
    let counted = open::lines::read(&contents.index.files, &contents.index.recordings)?;
    if counted.by(Compiler::Gcc).next().is_none() {
        let cure = "`fdr cc --lines gcc`, or use --to profraw for clang and rustc";
        return Err(Error::NoCounters { compilers: "gcc", cure });
    }
    let files = gcc::files(&counted, directory)?;
    Ok(with_caveats(files, contents, of_log, &counted))
}

pub fn profraw(contents: &Contents, of_log: &[Caveat]) -> Result<CounterFiles> {
    let counted = open::lines::read(&contents.index.files, &contents.index.recordings)?;
    if counted.by(Compiler::Llvm).next().is_none() {
        let cure = "`fdr cc --lines clang` or `fdr cargo --lines`, or use --to gcda for gcc";
        return Err(Error::NoCounters { compilers: "clang or rustc", cure });
    }
    let mut files = llvm::files(&counted);
    if let unbalanced @ 1.. = llvm::count_unbalanced(&counted, &contents.options) {
        let functions = count(unbalanced, "function");
        let message = format!(
            "the counts of {functions} do not add up, and llvm-cov may show huge ones there"
        );
        files.caveats.push(Caveat::new(CaveatKind::Lost, message));
    }
    Ok(with_caveats(files, contents, of_log, &counted))
}

fn with_caveats(
    mut files: CounterFiles,
    contents: &Contents,
    of_log: &[Caveat],
    counted: &Counted,
) -> CounterFiles {
    files.caveats.extend(caveats::of_log(contents, of_log));
    files.caveats.extend(caveats::of_counters(counted));
    files
}
