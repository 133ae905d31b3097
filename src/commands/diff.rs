//! `fdr diff`: what changed between two runs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use fdr_reader::text::{count, duration};
use fdr_reader::{Change, Figures, Log, Metric, Nanos};
use serde_json::{Value, json};

use crate::ui::input::{Functions, Names, Scope};
use crate::ui::{self, Format, table};

const COLUMNS: &str = "name,change_percent,over_threshold,calls_before,calls_after,exact_before,\
    exact_after,total_ns_before,total_ns_after,self_ns_before,self_ns_after,p50_ns_before,\
    p50_ns_after,p99_ns_before,p99_ns_after,lacks_short_calls_before,lacks_short_calls_after,\
    cpu_ns_before,cpu_ns_after,blocked_ns_before,blocked_ns_after,preempted_ns_before,preempted_ns_after,\
    coarse_before,coarse_after";

/// Show what changed in calls and time between two logs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr diff before.fdr after.fdr
  fdr diff before.fdr after.fdr --by calls --threshold 0%
  fdr diff main/ branch/ --function handle_request --by p99 --threshold 20%")]
pub struct Args {
    /// The earlier log, or a directory of logs
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later one
    #[arg(value_name = "B")]
    after: PathBuf,
    /// The figure to sort and judge by [default: total; calls if a log has no times]
    #[arg(long, visible_alias = "sort", value_enum)]
    by: Option<By>,
    /// Exit with status 1 if that figure grew by more than this for any function
    #[arg(long, value_name = "PERCENT", value_parser = ui::percent)]
    threshold: Option<f64>,
    /// Let a time pass the threshold if it grew by less than this over all calls
    #[arg(long, value_name = "TIME", default_value = "1ms", requires = "threshold")]
    noise: Nanos,
    /// Show only the first N rows; 0 shows all [default: 40 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Calls,
    Total,
    #[value(name = "self")]
    SelfTime,
    P50,
    P99,
    Cpu,
    Blocked,
    Preempted,
}

impl By {
    fn metric(self) -> (Metric, &'static str) {
        match self {
            By::Calls => (Metric::Calls, "calls"),
            By::Total => (Metric::Total, "total"),
            By::SelfTime => (Metric::SelfTime, "self"),
            By::P50 => (Metric::P50, "p50"),
            By::P99 => (Metric::P99, "p99"),
            By::Cpu => (Metric::Cpu, "cpu"),
            By::Blocked => (Metric::Blocked, "blocked"),
            By::Preempted => (Metric::Preempted, "preempted"),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let open = |path| args.names.open(std::slice::from_ref(path), &args.functions, &args.scope);
    let logs = [(&args.before, open(&args.before)?), (&args.after, open(&args.after)?)];
    let timed = logs.iter().all(|(_, log)| log.has_times());
    let (metric, figure) = args.by.unwrap_or(if timed { By::Total } else { By::Calls }).metric();
    let mut changes = fdr_reader::diff(&logs[0].1, &logs[1].1)?;
    let notes = notes(&logs, metric, figure, args.threshold.is_some())?;
    if args.threshold.is_some() && changes.iter().all(|change| change.pair(metric).is_none()) {
        bail!(
            "no function's {figure} can be compared; check the filters, and that both logs traced \
             it and took back none of its calls for --min-duration"
        );
    }

    let over =
        |one: &Change| args.threshold.is_some_and(|most| one.exceeds(metric, most, args.noise));
    let size = |one: &Change| one.pair(metric).map_or(0, |(before, after)| before.abs_diff(after));
    changes.sort_by_key(|one| std::cmp::Reverse((over(one), size(one))));
    let failed = changes.iter().filter(|one| over(one)).count() as u64;
    let top = ui::top(args.top, args.format == Format::Table, None);
    ui::output::write(None, |out| {
        let rows = changes.iter().take(top).map(|one| fields(one, metric, over(one)));
        match args.format {
            Format::Csv => table::csv(out, COLUMNS, rows)?,
            Format::Json => {
                let [before, after] = logs.each_ref().map(|(_, log)| ui::summary(log, &[]));
                let head = json!({
                    "by": figure,
                    "over_threshold": failed,
                    "before": before,
                    "after": after,
                });
                table::json(out, &head, "functions", rows)?;
            }
            Format::Table => {
                let changed = |one: &&Change| {
                    let differs = |metric| one.before.get(metric) != one.after.get(metric);
                    let biased = one.before.lacks_short_calls || one.after.lacks_short_calls;
                    size(one) > 0 || differs(Metric::Calls) || biased && differs(metric)
                };
                let rows: Vec<_> =
                    changes.iter().filter(changed).map(|one| (one, over(one))).collect();
                let splits = metric == Metric::Total && logs.iter().all(|(_, log)| log.has_waits());
                print_table(&rows, (metric, figure), splits, top, out)?;
            }
        }
        Ok(())
    })?;
    for note in &notes {
        ui::say(note);
    }
    if failed > 0
        && let Some(most) = args.threshold
    {
        ui::say(&format!("{figure} grew by more than {most}% for {}", count(failed, "function")));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// Each log's caveats. A figure that covers only a part of a run cannot be `judged`.
fn notes(
    logs: &[(&PathBuf, Log)],
    metric: Metric,
    figure: &str,
    judged: bool,
) -> anyhow::Result<Vec<String>> {
    let mut notes = Vec::new();
    for (path, log) in logs {
        notes.extend(log.caveats().iter().map(|caveat| format!("{}: {caveat}", path.display())));
        if !metric.is_whole_in(log) {
            let cure = match metric {
                Metric::Calls => "record again",
                Metric::SelfTime if log.has_times() && log.missing().filtered_events > 0 => {
                    "use another --by, or record without --min-duration"
                }
                Metric::Cpu | Metric::Blocked | Metric::Preempted if !log.has_waits() => {
                    "it does not say when its threads waited, so use another --by"
                }
                _ if log.has_times() => "use --by p50, p99 or calls, or record with --mode stream",
                _ => "use --by calls",
            };
            let fault = format!("{} has no `{figure}` for its whole run; {cure}", path.display());
            anyhow::ensure!(!judged && (log.has_times() || metric == Metric::Calls), fault);
            notes.push(fault);
        }
    }
    Ok(notes)
}

fn fields(change: &Change, metric: Metric, over: bool) -> Value {
    let mut row = json!({
        "name": change.name,
        "change_percent": change.percent(metric),
        "over_threshold": over,
    });
    for (side, figures) in [("before", change.before), ("after", change.after)] {
        row[format!("exact_{side}")] = (!figures.is_inexact).into();
        row[format!("lacks_short_calls_{side}")] = figures.lacks_short_calls.into();
        row[format!("coarse_{side}")] = figures.is_coarse.into();
        for by in <By as clap::ValueEnum>::value_variants() {
            let (metric, name) = by.metric();
            let unit = if metric == Metric::Calls { "" } else { "_ns" };
            row[format!("{name}{unit}_{side}")] = figures.get(metric).into();
        }
    }
    row
}

/// By how much a part of the total has changed.
fn difference(change: &Change, part: Metric) -> String {
    match change.pair(part) {
        None => "?".into(),
        Some((before, after)) if before == after => "=".into(),
        Some((before, after)) => {
            format!(
                "{}{}",
                if after > before { '+' } else { '-' },
                duration(Nanos(after.abs_diff(before)))
            )
        }
    }
}

/// With `splits`, it says how much of each change is in running, blocked and preempted time.
fn print_table(
    rows: &[(&Change, bool)],
    (metric, figure): (Metric, &str),
    splits: bool,
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "No change.");
    }
    let names = ui::names::shortened(rows.iter().take(top).map(|(change, _)| &*change.name));
    let cells = rows.iter().zip(names).map(|(&(change, over), name)| {
        let calls = |side: Figures| ui::calls(side.calls, !side.is_inexact);
        let percent = |metric| match change.percent(metric) {
            None => "?".into(),
            Some(f64::INFINITY) => "new".into(),
            Some(0.0) => "=".into(),
            Some(percent) => format!("{percent:+.1}%"),
        };
        let estimated = if change.before.is_coarse || change.after.is_coarse { "~" } else { "" };
        let timed = |cell: String| if metric == Metric::Calls { String::new() } else { cell };
        let time =
            |side: Figures| {
                let bound = side.lacks_short_calls && matches!(metric, Metric::P50 | Metric::P99);
                timed(side.get(metric).map_or("-".into(), |ns| {
                    ui::rough_if(side.is_coarse, ui::time(Nanos(ns), bound))
                }))
            };
        let part = |part| {
            if splits { format!("{estimated}{}", difference(change, part)) } else { String::new() }
        };
        let Change { before, after, .. } = *change;
        let name = format!("{name}{}", if over { " [over threshold]" } else { "" });
        [
            calls(before),
            calls(after),
            percent(Metric::Calls),
            time(before),
            time(after),
            timed(format!("{estimated}{}", percent(metric))),
            part(Metric::Cpu),
            part(Metric::Blocked),
            part(Metric::Preempted),
            name,
        ]
    });
    let before = format!("{figure} A");
    let after = format!("{figure} B");
    let headings = [
        "calls A",
        "calls B",
        "change",
        &before,
        &after,
        "change",
        "running",
        "blocked",
        "preempted",
        "function",
    ];
    table::aligned(out, headings, cells)?;
    ui::rest(out, rows.len(), top)
}
