//! `fdr coverage`: which lines, branches and functions ran.

mod json;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use fdr_reader::{CoverageOptions, Glob, SourceCoverage, SourceFile, SourceFunction, export};

use crate::ui::input::{Functions, Logs, Scope};
use crate::ui::{self, table};

/// Show which lines, branches and functions ran, and which never did
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr coverage run.fdr
  fdr coverage unit.fdr system.fdr --exclude tests --fail-under-lines 80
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
    /// Exit with status 1 if a smaller share of the lines ran
    #[arg(long, value_name = "PERCENT", value_parser = share_of_all)]
    fail_under_lines: Option<f64>,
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
    /// Leave out the directories, source files, functions and binaries that match
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    exclude: Vec<String>,
    /// Count system headers, dependencies, derives and tests too, and each instance of a template apart
    #[arg(long, help_heading = "Filters")]
    all: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Lcov,
    /// The same for genhtml 2
    Lcov2,
    Cobertura,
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

type Row<'a> = (&'a SourceFile, &'a SourceFunction);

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
    let mut options = CoverageOptions::default();
    options.everything = args.all;
    options.files = args.file.iter().map(|text| glob(text)).collect();
    options.excluded = args.exclude.iter().map(|text| glob(text)).collect();
    let coverage = log.source_coverage(&options)?;

    let rows = rows(&coverage, &args);
    let top = ui::top(args.top, args.format == Format::Table, path);
    let listed = rows.iter().take(top).map(json::function);
    let here = std::env::current_dir().unwrap_or_default();
    let more = ui::output::write(path, |out| {
        match args.format {
            Format::Lcov => return export::sources_lcov(&coverage, out),
            Format::Lcov2 => return export::sources_lcov2(&coverage, out),
            Format::Cobertura => return export::cobertura(&coverage, &here, out),
            Format::Html => return export::sources_html(&coverage, out),
            Format::Table if log.functions().is_empty() && coverage.files.is_empty() => {
                writeln!(out, "No functions: {}.", ui::why_empty(&log))?
            }
            Format::Table => text::print(&coverage, &rows, top, &here, out)?,
            Format::Csv => table::csv(out, "name,calls,exact,status,file,line", listed)?,
            Format::Json => table::json(out, &json::head(&log, &coverage), "functions", listed)?,
        }
        Ok(Vec::new())
    })?;
    ui::warn(coverage.caveats.iter().chain(&more));
    if coverage.lines().is_none()
        && matches!(args.format, Format::Lcov | Format::Lcov2 | Format::Cobertura)
    {
        ui::say(
            "only functions were measured, so each line is the first of one; build with --lines for all lines",
        );
    }
    judge(&coverage, &args)
}

/// A directory stands for all under it, and a path that starts with a dot counts from the present directory.
fn glob(text: &str) -> Glob {
    let path = Path::new(text);
    let absolute = || fdr_core::dwarf::tidy(&std::path::absolute(path).unwrap_or_default());
    if path.is_dir() {
        Glob::new(&format!("{}/*", absolute().trim_end_matches('/')))
    } else if text.starts_with("./") || text.starts_with("../") {
        Glob::new(&absolute())
    } else if text.ends_with('/') {
        Glob::new(&format!("{text}*"))
    } else {
        Glob::new(text)
    }
}

fn rows<'a>(coverage: &'a SourceCoverage, args: &Args) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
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
        Sort::Name => rows.sort_by_key(|(_, one)| &one.name),
    }
    rows
}

fn judge(coverage: &SourceCoverage, args: &Args) -> anyhow::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    if let Some(least) = args.fail_under_lines {
        let cure = "compile and link with `fdr cc --lines` or `fdr cargo --lines`";
        let lines = coverage
            .lines()
            .with_context(|| format!("--fail-under-lines has no lines to judge; {cure}"))?;
        if lines.percent() < least {
            ui::say(&format!("{}, which is under {least}%", lines.sentence("lines ran")));
            code = ExitCode::FAILURE;
        }
    }
    let functions = coverage.functions();
    if let Some(least) = args.fail_under
        && functions.percent() < least
    {
        ui::say(&format!("{functions}, which is under {least}%"));
        code = ExitCode::FAILURE;
    }
    Ok(code)
}
