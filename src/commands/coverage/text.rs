//! Coverage as tables for people.

use std::io::{self, Write};
use std::path::Path;

use fdr_reader::text::{number, share};
use fdr_reader::{
    CoverageTotals, LineCount, LineTotals, SourceCoverage, SourceFile, SourceFunction, Status,
};

use crate::ui::{self, table};

/// How many runs of lines that never ran a file's row lists.
const LISTED_RUNS: usize = 5;

/// Prints the first `top` functions, the files, and the sums. Paths under `here` are shown from there.
pub fn print(
    coverage: &SourceCoverage,
    rows: &[(&SourceFile, &SourceFunction)],
    top: usize,
    here: &Path,
    out: &mut dyn Write,
) -> io::Result<()> {
    let short = |file: &SourceFile| {
        let path = Path::new(file.path.as_deref().unwrap_or("(unknown source)"));
        path.strip_prefix(here).unwrap_or(path).display().to_string()
    };
    let names =
        ui::names::shortened(rows.iter().take(top).map(|(_, function)| function.name.as_str()));
    let functions = rows.iter().zip(names).map(|((file, function), name)| match function.line {
        Some(line) => [calls(file, function), format!("{name}  {}:{line}", short(file))],
        None => [calls(file, function), name],
    });
    if !rows.is_empty() {
        table::aligned(out, ["calls", "function"], functions)?;
        ui::rest(out, rows.len(), top)?;
        writeln!(out)?;
    }

    if coverage.lines().is_some() {
        let files = coverage.files.iter().map(|file| {
            let CoverageTotals { covered, total, .. } = file.totals();
            let path = format!("{}{}", short(file), missed(&file.lines));
            [counts(&file.lines), counts(&file.branches), part(covered, total), path]
        });
        table::aligned(
            out,
            ["lines", "branches", "functions", "file, and lines that never ran"],
            files,
        )?;
    } else {
        let files = coverage.files.iter().map(|file| {
            let CoverageTotals { covered, total, .. } = file.totals();
            [number(covered), number(total), share(covered, total), short(file)]
        });
        table::aligned(out, ["ran", "of", "share", "file"], files)?;
    }
    writeln!(out, "\n{}", coverage.summary().join("\n"))
}

fn calls(file: &SourceFile, function: &SourceFunction) -> String {
    match function.status() {
        _ if !function.exact && !file.lines.is_empty() => format!("~{}", number(function.calls)),
        Status::Ran => ui::calls(function.calls, function.exact),
        Status::NeverRan if function.may_have_run_inlined => "at most inlined".into(),
        other => other.name().into(),
    }
}

fn part(covered: u64, total: u64) -> String {
    if total == 0 {
        return String::new();
    }
    format!("{}/{} {:>6}", number(covered), number(total), share(covered, total))
}

fn counts(counts: &[LineCount]) -> String {
    let LineTotals { covered, total, exact, .. } = LineTotals::of(counts);
    ui::bounded(part(covered, total), !exact, !exact)
}

/// As in `  4, 9-12`.
fn missed(lines: &[LineCount]) -> String {
    let runs = lines.chunk_by(|one, next| (one.count == 0) == (next.count == 0));
    let mut runs = runs.filter(|run| run[0].count == 0).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.line, last.line),
        _ => run[0].line.to_string(),
    });
    let mut listed: Vec<_> = runs.by_ref().take(LISTED_RUNS).collect();
    if runs.next().is_some() {
        listed.push("...".into());
    }
    if listed.is_empty() { String::new() } else { format!("  {}", listed.join(", ")) }
}
