//! `fdr coverage`: which functions ran.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::text::{number, share};
use fdr_reader::{
    Coverage, CoverageTotals, FileCoverage, FunctionCoverage, Glob, Log, Status, export,
};
use serde_json::{Value, json};

use crate::ui::input::{Functions, Logs, Scope};
use crate::ui::{self, table};

/// Show which functions ran and which never did
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr coverage run.fdr
  fdr coverage unit.fdr system.fdr --file '*/src/*' --fail-under 80
  fdr coverage run.fdr --format html -o coverage.html
  fdr coverage run.fdr --format lcov -o run.info && genhtml run.info -o site")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit with status 1 if a smaller share of the functions ran
    #[arg(long, value_name = "PERCENT", value_parser = share_of_all)]
    fail_under: Option<f64>,
    /// What to sort functions by
    #[arg(long, value_enum, default_value_t)]
    sort: Sort,
    /// Leave the functions that ran out of the list
    #[arg(long)]
    missed: bool,
    /// List only the first N functions; 0 lists all [default: 40 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    functions: Functions,
    /// Only source files whose path or its end matches
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    file: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Lcov,
    Html,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Sort {
    /// Those that did not run first, then by file and line
    #[default]
    Status,
    /// By file and line
    File,
    /// The most called first
    Calls,
    /// By name
    Name,
}

type Row<'a> = (&'a FileCoverage, &'a FunctionCoverage);

fn share_of_all(text: &str) -> Result<f64, String> {
    let share = ui::percent(text)?;
    if share > 100.0 {
        return Err("no more than 100% can be covered".into());
    }
    Ok(share)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.output.as_deref();
    args.logs.protect(path)?;
    let log = args.logs.open(&args.functions, &Scope::default())?;
    let mut coverage = log.coverage();
    if !args.file.is_empty() {
        let globs: Vec<_> = args.file.iter().map(|text| Glob::new(text)).collect();
        coverage.retain_files(&globs);
    }
    let mut rows: Vec<Row<'_>> = Vec::new();
    for file in &coverage.files {
        for function in &file.functions {
            if !args.missed || function.calls == 0 {
                rows.push((file, function));
            }
        }
    }
    match args.sort {
        Sort::Status => rows.sort_by_key(|(_, one)| (one.calls > 0, !one.exact && one.calls == 0)),
        Sort::File => {}
        Sort::Calls => rows.sort_by_key(|(_, one)| std::cmp::Reverse(one.calls)),
        Sort::Name => rows.sort_by_key(|(_, one)| log.function(one.function).name()),
    }
    let top = ui::top(args.top, args.format == Format::Table, path);
    let listed = rows.iter().take(top).map(|row| fields(&log, row));
    let more = ui::output::write(path, |out| {
        match args.format {
            Format::Lcov => return export::lcov(&log, &coverage, out),
            Format::Html => return export::coverage_html(&log, &coverage, out),
            Format::Table => print_table(&log, &coverage, &rows, top, out)?,
            Format::Csv => table::csv(out, "name,calls,exact,status,file,line", listed)?,
            Format::Json => table::json(out, &head(&log, &coverage), "functions", listed)?,
        }
        Ok(Vec::new())
    })?;
    ui::warn(log.caveats().iter().chain(log.locations().caveats()).chain(&more));
    let totals = coverage.totals();
    if let Some(least) = args.fail_under
        && totals.percent() < least
    {
        ui::say(&format!("{totals}, which is under {least}%"));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn head(log: &Log, coverage: &Coverage) -> Value {
    let sums = |CoverageTotals { covered, total, not_traced, .. }| {
        json!({
            "covered": covered,
            "total": total,
            "not_traced": not_traced,
        })
    };
    let file = |file: &FileCoverage| {
        ui::joined(json!({ "file": file.path.as_deref() }), sums(file.totals()))
    };
    let files = json!({ "files": coverage.files.iter().map(file).collect::<Vec<_>>() });
    let summary = ui::summary(log, log.locations().caveats());
    ui::joined(ui::joined(sums(coverage.totals()), summary), files)
}

fn fields(log: &Log, (file, one): &Row<'_>) -> Value {
    json!({
        "name": log.function(one.function).name(),
        "calls": one.calls,
        "exact": one.exact,
        "status": one.status().name().replace(' ', "_"),
        "file": file.path.as_deref(),
        "line": one.line,
    })
}

fn print_table(
    log: &Log,
    coverage: &Coverage,
    rows: &[Row<'_>],
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    if log.functions().is_empty() {
        return writeln!(out, "No functions: {}.", ui::why_empty(log));
    }
    let here = std::env::current_dir().unwrap_or_default();
    let short = |path: &str| {
        let path = std::path::Path::new(path);
        path.strip_prefix(&here).unwrap_or(path).display().to_string()
    };
    let names = ui::names::shortened(
        rows.iter().take(top).map(|(_, one)| log.function(one.function).name()),
    );
    let functions = rows.iter().zip(names).map(|((file, one), name)| {
        let calls = match one.status() {
            Status::Ran => ui::calls(one.calls, one.exact),
            other => other.name().into(),
        };
        match (&file.path, one.line) {
            (Some(path), Some(line)) => [calls, format!("{name}  {}:{line}", short(path))],
            _ => [calls, name],
        }
    });
    if !rows.is_empty() {
        table::aligned(out, ["calls", "function"], functions)?;
        ui::rest(out, rows.len(), top)?;
        writeln!(out)?;
    }
    let files = coverage.files.iter().map(|file| {
        let CoverageTotals { covered, total, .. } = file.totals();
        let path = file.path.as_deref().map_or("(unknown source)".into(), short);
        [number(covered), number(total), share(covered, total), path]
    });
    table::aligned(out, ["ran", "of", "share", "file"], files)?;
    writeln!(out, "\n{}", coverage.totals())
}
