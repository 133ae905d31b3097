//! Coverage as an lcov tracefile.

mod agreement;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use self::agreement::Extents;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Caveat, CaveatKind, LineCount, LineTotals, SourceCoverage, SourceFile, Status};
use crate::query::coverage::Coverage;
use crate::text;

/// By this genhtml knows that a function shares its first line with other code.
const LAMBDA: &str = " {lambda()}";
const ONLY_FUNCTIONS: &str =
    "# Only functions were measured in this file. Each line below is the first of one.";

/// Writes function coverage as [`sources_lcov`] does.
pub fn lcov(log: &Log, coverage: &Coverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    sources_lcov(&log.as_sources(coverage), out)
}

/// Writes coverage for `genhtml` and the services that read its format.
///
/// Those tools expect lines, so in a file that has none each function also counts for its first. Functions
/// without a line or that were not traced are left out: the format could only call them never run.
pub fn sources_lcov(coverage: &SourceCoverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    write(coverage, false, out)
}

/// The same for version 2 of `genhtml`, which wants each function's last line where version 1 would take that for its
/// name. It refuses counts that seem to disagree, so a few lines and branches may be left out.
pub fn sources_lcov2(coverage: &SourceCoverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let mut agreeing =
        SourceCoverage { files: coverage.files.clone(), ..SourceCoverage::default() };
    for file in &mut agreeing.files {
        agreement::leave_out_the_rest(file);
    }
    let mut caveats = write(&agreeing, true, out)?;
    let counts = |coverage: &SourceCoverage| {
        coverage.files.iter().map(|file| file.lines.len() + file.branches.len()).sum::<usize>()
    };
    if let left_out @ 1.. = counts(coverage) - counts(&agreeing) {
        let message = format!(
            "lcov2 leaves out {left_out} of the lines and branches, which genhtml would refuse"
        );
        caveats.push(Caveat::new(CaveatKind::Symbols, message));
    }
    Ok(caveats)
}

fn write(
    coverage: &SourceCoverage,
    has_last_lines: bool,
    out: &mut dyn Write,
) -> Result<Vec<Caveat>> {
    let mut written = 0;
    for file in &coverage.files {
        let functions = named_functions(file);
        if let Some(path) = &file.path
            && !(functions.is_empty() && file.lines.is_empty())
        {
            writeln!(out, "TN:\nSF:{}", text::printable(path))?;
            // genhtml asks for none in Rust, whose closures would not pass its checks.
            let extents =
                (has_last_lines && !path.ends_with(".rs")).then(|| agreement::extents(file));
            write_functions(&functions, extents.as_ref(), out)?;
            write_branches(file, out)?;
            write_lines(file, out)?;
            writeln!(out, "end_of_record")?;
            written += functions.len() as u64;
        }
    }
    let left_out = coverage.functions().total - written;
    if left_out == 0 {
        return Ok(Vec::new());
    }
    let message =
        format!("lcov leaves out {} with no line or not traced", text::count(left_out, "function"));
    Ok(vec![Caveat::new(CaveatKind::Symbols, message)])
}

/// The line and the calls of each function, by the name that the format gets.
type Functions = BTreeMap<String, (u32, u64)>;

fn named_functions(file: &SourceFile) -> Functions {
    let mut functions = Functions::new();
    for (index, function) in file.functions.iter().enumerate() {
        let Some(line) = function.line else { continue };
        if function.status() == Status::NotTraced && file.lines.is_empty() {
            continue;
        }
        // A name ends at a comma and must be unique in its file, which a symbol mostly is.
        let mut name = text::printable(&function.symbol).replace(',', ";");
        if functions.contains_key(&name) {
            name = format!("{name}#{index}");
        }
        functions.insert(name, (line, function.calls));
    }
    functions
}

fn write_functions(
    functions: &Functions,
    extents: Option<&Extents>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let extent = |line: &u32| extents.and_then(|extents| extents.get(line));
    let suffix =
        |line| if extent(line).is_some_and(|extent| extent.is_lambda) { LAMBDA } else { "" };
    for (name, (line, _)) in functions {
        let last = extent(line).map_or(String::new(), |extent| format!("{},", extent.last_line));
        writeln!(out, "FN:{line},{last}{name}{}", suffix(line))?;
    }
    for (name, (line, calls)) in functions {
        writeln!(out, "FNDA:{calls},{name}{}", suffix(line))?;
    }
    let hit = functions.values().filter(|(_, calls)| *calls > 0).count();
    writeln!(out, "FNF:{}\nFNH:{hit}", functions.len())
}

fn write_branches(file: &SourceFile, out: &mut dyn Write) -> io::Result<()> {
    if file.branches.is_empty() {
        return Ok(());
    }
    for own in file.branches.chunk_by(|one, other| one.line == other.line) {
        let line = own[0].line;
        let at = file.lines.binary_search_by_key(&line, |one| one.line);
        let was_reached =
            at.is_ok_and(|at| file.lines[at].count > 0) || own.iter().any(|one| one.count > 0);
        for (index, branch) in own.iter().enumerate() {
            let taken = if was_reached { branch.count.to_string() } else { "-".into() };
            writeln!(out, "BRDA:{line},0,{index},{taken}")?;
        }
    }
    let LineTotals { covered, total, .. } = LineTotals::of(&file.branches);
    writeln!(out, "BRF:{total}\nBRH:{covered}")
}

fn write_lines(file: &SourceFile, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = Cow::from(&file.lines);
    if lines.is_empty() {
        writeln!(out, "{ONLY_FUNCTIONS}")?;
        lines = file.first_lines().into();
    }
    for LineCount { line, count, .. } in lines.iter() {
        writeln!(out, "DA:{line},{count}")?;
    }
    let LineTotals { covered, total, .. } = LineTotals::of(lines.iter());
    writeln!(out, "LF:{total}\nLH:{covered}")
}
