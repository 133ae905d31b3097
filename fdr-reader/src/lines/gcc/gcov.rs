//! Has gcov work out the lines. How it does that changes with gcc's version, so it must be that of the build.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use fdr_core::dwarf::tidy;
use fdr_core::names::{Candidate, demangle};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::data;
use super::units::{self, Unit};
use crate::error::{Error, Result};
use crate::lines::choice::Choice;
use crate::lines::measured::{Branch, Instance, Measured};
use crate::model::{Compiler, Counted};

/// What one run of gcov gets at most, so that its output stays small.
const UNITS_A_RUN: usize = 8;

/// gcov's JSON for one unit.
#[derive(Deserialize)]
struct Report {
    #[serde(default)]
    current_working_directory: String,
    data_file: String,
    files: Vec<ReportedFile>,
}

#[derive(Deserialize)]
struct ReportedFile {
    file: String,
    functions: Vec<ReportedFunction>,
    lines: Vec<ReportedLine>,
}

#[derive(Deserialize)]
struct ReportedFunction {
    name: String,
    start_line: u32,
    start_column: u32,
    end_line: u32,
    blocks_executed: u64,
    execution_count: i64,
}

#[derive(Deserialize)]
struct ReportedLine {
    line_number: u32,
    count: i64,
    #[serde(default)]
    function_name: String,
    branches: Vec<ReportedBranch>,
}

#[derive(Deserialize)]
struct ReportedBranch {
    count: i64,
}

/// The lines of all that gcc has built.
pub fn measure(counted: &Counted, choice: &Choice<'_>) -> Result<Measured> {
    let mut units = units::all(counted, |path| choice.excludes(path))?;
    let major = |unit: &Unit<'_>| major_version(unit.counted.version);
    units.sort_by_key(major);
    let mut measured = Measured::default();
    for of_version in units.chunk_by_mut(|one, other| major(one) == major(other)) {
        let gcov = find(major(&of_version[0]))?;
        let runs = of_version.par_chunks_mut(UNITS_A_RUN).map(|units| run(&gcov, units, choice));
        let sum = runs.try_reduce(Measured::default, |mut sum, more| {
            sum.add(more);
            Ok(sum)
        });
        measured.add(sum?);
    }
    Ok(measured)
}

/// The word reads as `B22*` for gcc 12.2.
fn major_version(word: u32) -> u32 {
    let [tens, ones, ..] = word.to_be_bytes();
    10 * u32::from(tens.wrapping_sub(b'A')) + u32::from(ones.wrapping_sub(b'0'))
}

fn find(major: u32) -> Result<OsString> {
    let names = match std::env::var_os("GCOV").filter(|name| !name.is_empty()) {
        Some(name) => vec![name],
        None => vec![format!("gcov-{major}").into(), "gcov".into()],
    };
    let has_version = |name: &OsString| {
        let Ok(output) = Command::new(name).arg("--version").stdin(Stdio::null()).output() else {
            return false;
        };
        let text = String::from_utf8_lossy(&output.stdout);
        let first = text.lines().next().unwrap_or_default();
        first.rsplit(") ").next().is_some_and(|version| version.starts_with(&format!("{major}.")))
    };
    names.into_iter().find(has_version).ok_or(Error::NoGcov { major })
}

fn run(gcov: &OsString, units: &mut [Unit<'_>], choice: &Choice<'_>) -> Result<Measured> {
    let directory = tempfile::tempdir().map_err(Error::temporary)?;
    let mut command = Command::new(gcov);
    command.args(["--json-format", "--stdout", "--branch-probabilities"]).stdin(Stdio::null());
    let mut by_file = FxHashMap::default();
    for (number, unit) in units.iter_mut().enumerate() {
        let balanced = unit.balance()?;
        let path = directory.path().join(format!("{number}.gcda"));
        fs::write(&path, data::encode(&unit.counted)).map_err(Error::temporary)?;
        fs::write(path.with_extension("gcno"), &balanced.notes).map_err(Error::temporary)?;
        command.arg(&path);
        by_file.insert(path, (unit.object, balanced.mended()));
    }

    let failure = |why: String| Error::Gcov { notes: units[0].notes_path.clone(), why };
    let output = command.output().map_err(|error| failure(error.to_string()))?;
    if !output.status.success() {
        return Err(failure(format!(
            "{}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    let mut measured = Measured::default();
    for report in
        serde_json::Deserializer::from_str(&String::from_utf8_lossy(&output.stdout)).into_iter()
    {
        let report: Report = report.map_err(|error| failure(error.to_string()))?;
        let unit = by_file.get(Path::new(&report.data_file));
        let (object, mended) = unit.ok_or_else(|| failure("it reports on another file".into()))?;
        add(report, object, mended, choice, &mut measured);
    }
    Ok(measured)
}

fn add(
    report: Report,
    object: &Path,
    mended: &FxHashSet<String>,
    choice: &Choice<'_>,
    to: &mut Measured,
) {
    let at_least_zero = |count: i64| count.max(0) as u64;
    for reported in report.files {
        let path = tidy(&Path::new(&report.current_working_directory).join(&reported.file));
        let file = to.file(&path);
        let keeps = |name: &str| choice.keeps(&Candidate { name, file: Some(&path), object });
        let mut is_kept = FxHashMap::default();
        for function in reported.functions {
            let name = demangle(&function.name).into_owned();
            let is_chosen = keeps(&name);
            is_kept.insert(function.name.clone(), is_chosen);
            if !is_chosen {
                continue;
            }
            file.instances.push(Instance {
                compiler: Compiler::Gcc,
                is_balanced: !mended.contains(&function.name),
                symbol: function.name,
                name,
                start: (function.start_line, function.start_column),
                last_line: function.end_line,
                calls: at_least_zero(function.execution_count).max(function.blocks_executed.min(1)),
            });
        }
        for line in reported.lines {
            if !*is_kept
                .entry(line.function_name)
                .or_insert_with_key(|symbol| keeps(&demangle(symbol)))
            {
                continue;
            }
            file.add_line(line.line_number, at_least_zero(line.count));
            for (ordinal, branch) in line.branches.iter().enumerate() {
                let place = Branch { line: line.line_number, function: (0, 0), ordinal };
                file.add_branch(place, at_least_zero(branch.count));
            }
        }
    }
}
