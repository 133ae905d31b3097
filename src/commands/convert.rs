//! `fdr convert`: a log in the format of another tool. Each format is a file in `fdr_reader::export`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use fdr_reader::{Log, Nanos, Time, export};

use super::slowest;
use crate::ui;
use crate::ui::input::{Functions, Logs, Scope, Weight};

/// Write a timeline, a flame graph, or the input of another tool
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr convert run.fdr --to html -o run.html
  fdr convert run.fdr --to flamegraph -o run.svg
  fdr convert run.fdr --to flamegraph --function handle_request -o request.svg
  fdr convert run.fdr --to flamegraph --time cpu -o cpu.svg
  fdr convert run.fdr --to perfetto --from 1.5s --until 2s -o run.pftrace
  fdr convert run.fdr --to perfetto --min-duration 10us -o run.pftrace
  fdr convert run.fdr --to gcda -o counts && gcovr counts
  fdr convert run.fdr --to folded | sort -k2 -n | tail")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// The format to write
    #[arg(long, value_enum, value_name = "FORMAT")]
    to: Target,
    /// Write to this file, not to stdout; for gcda and profraw, into this directory
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave out shorter calls and waits, as in 10us
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    min_duration: Option<Nanos>,
    #[command(flatten)]
    weight: Weight,
    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
    /// Lines of `root;child;leaf SELF_NANOSECONDS`
    Folded,
    /// An interactive SVG, for a browser
    Flamegraph,
    /// The page of `fdr view` with its data, as one file
    Html,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// A timeline as Trace Event JSON
    Chrome,
    /// A profile for `go tool pprof`
    Pprof,
    /// A profile for profiler.firefox.com
    Firefox,
    /// A row for each call, for DuckDB, Spark or Trino
    Parquet,
    /// An FDR log for llvm-xray, with FILE.yaml if the binary's own map is not enough
    Xray,
    /// gcc's line counters, for gcov, lcov and gcovr
    Gcda,
    /// The line counters of clang and rustc, for llvm-profdata and llvm-cov
    Profraw,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.output.as_deref();
    args.logs.protect(path)?;
    if matches!(args.to, Target::Gcda | Target::Profraw) {
        return write_counters(&args);
    }
    if args.to != Target::Folded {
        ui::output::refuse_terminal(path)?;
    }
    let has_weights = [Target::Folded, Target::Flamegraph, Target::Pprof].contains(&args.to);
    anyhow::ensure!(
        has_weights || args.weight.time() == Time::Wall,
        "--time is for folded, flamegraph and pprof; the other formats have single calls"
    );
    anyhow::ensure!(
        !has_weights || args.min_duration.is_none(),
        "--min-duration is for the formats that have single calls; folded, flamegraph and pprof have sums"
    );
    anyhow::ensure!(
        args.to != Target::Html
            || args.min_duration.is_none() && args.functions.function.is_empty(),
        "html has a search, and merges short calls as it needs to; leave out --function and --min-duration"
    );
    let min_duration = args.min_duration.unwrap_or_default();
    let log = args.logs.open_weighing(&args.functions, &args.scope, args.weight, min_duration)?;
    if args.to == Target::Html {
        return write_html(&args, log);
    }
    let needs_map = args.to == Target::Xray && export::xray_needs_map(&log);
    let mut map = None;
    if needs_map
        && let Some(file) = ui::output::file(path)
        && (file.is_file() || !file.exists())
    {
        map = Some(file.with_added_extension("yaml"));
    }
    args.logs.protect(map.as_deref())?;
    let more = ui::output::write(path, |out| match args.to {
        Target::Folded => export::folded(&log, out),
        Target::Flamegraph => export::flamegraph(&log, out),
        Target::Perfetto => export::perfetto(&log, out),
        Target::Chrome => export::chrome(&log, out),
        Target::Pprof => export::pprof(&log, out),
        Target::Firefox => export::firefox(&log, out),
        Target::Parquet => export::parquet(&log, out),
        Target::Xray => export::xray(&log, out),
        Target::Html | Target::Gcda | Target::Profraw => unreachable!("those have been written"),
    });
    ui::warn(log.caveats());
    ui::warn(&more?);
    if let Some(map) = map {
        ui::output::write(Some(&map), |out| export::xray_map(&log, out))?;
        ui::say(&format!("wrote the map of the ids to {}", map.display()));
    } else if needs_map {
        ui::say("no binary's map has all of these ids; -o FILE also writes FILE.yaml");
    }
    Ok(ExitCode::SUCCESS)
}

fn write_html(args: &Args, log: Log) -> anyhow::Result<ExitCode> {
    let title =
        Vec::from_iter(args.logs.paths.iter().map(|path| path.to_string_lossy())).join(", ");
    ui::warn(log.caveats());
    let notice = ui::output::write(args.output.as_deref(), |out| {
        fdr_view::write_html(title, log, slowest::explained, out)
    })?;
    if let Some(notice) = notice {
        ui::say(&notice);
    }
    Ok(ExitCode::SUCCESS)
}

fn write_counters(args: &Args) -> anyhow::Result<ExitCode> {
    let directory = ui::output::file(args.output.as_deref());
    let directory =
        directory.context("this format has a file for each unit of the program; give -o DIR")?;
    let is_whole = args.functions.function.is_empty() && args.scope == Scope::default();
    anyhow::ensure!(
        is_whole && args.min_duration.is_none() && args.weight.time() == Time::Wall,
        "line counters know no thread or time, and their files have all functions; leave the filters out"
    );
    let log = args.logs.open(&args.functions, &args.scope)?;
    let counters =
        if args.to == Target::Gcda { log.gcda_files(directory)? } else { log.profraw_files()? };
    for (name, bytes) in &counters.files {
        ui::output::write_under(directory, name, bytes)?;
    }
    ui::warn(&counters.caveats);
    Ok(ExitCode::SUCCESS)
}
