//! The report with a row for each function.

use std::cmp::Reverse;
use std::io::{self, Write};

use fdr_reader::text::{count, duration, number, share};
use fdr_reader::{Caveat, Durations, FunctionProfile, Log, Nanos, Profile, Result};
use serde_json::{Value, json};

use super::summary::summary;
use crate::ui::{self, Format, table};

const COLUMNS: &str = "name,calls,exact,recorded_calls,total_ns,self_ns,min_ns,p50_ns,p90_ns,\
    p99_ns,max_ns,inferred_calls,open_calls,unwound_calls,async,ended_calls,dropped_calls,wall_ns,\
    busy_ns,polls,label,object,lacks_short_calls,switched_off_calls";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Sort {
    #[default]
    Total,
    #[value(name = "self")]
    SelfTime,
    Calls,
    Min,
    P50,
    P90,
    P99,
    Max,
    Wall,
    Name,
}

pub fn print(
    log: &Log,
    format: Format,
    top: usize,
    sort: Sort,
    out: &mut dyn Write,
) -> Result<Vec<Caveat>> {
    let mut profile = log.profile()?;
    profile.functions.sort_by_cached_key(|row| {
        let timed = |pick: fn(Durations) -> Nanos| row.durations.map_or(0, |all| pick(all).0);
        let figure = match sort {
            Sort::Name => return (Reverse(0), log.label(row.function)),
            Sort::Total => row.total.0,
            Sort::SelfTime => row.self_time.0,
            Sort::Calls => log.function(row.function).calls(),
            Sort::Min => timed(|all| all.min),
            Sort::P50 => timed(|all| all.p50),
            Sort::P90 => timed(|all| all.p90),
            Sort::P99 => timed(|all| all.p99),
            Sort::Max => timed(|all| all.max),
            Sort::Wall => row.tasks.map_or(row.total, |tasks| tasks.wall).0,
        };
        (Reverse(figure), "")
    });
    let rows = profile.functions.iter().take(top).map(|row| fields(log, row));
    match format {
        Format::Table => print_table(log, &profile, top, out)?,
        Format::Csv => table::csv(out, COLUMNS, rows)?,
        Format::Json => {
            let head = ui::joined(summary(log, &[]), json!({ "total_ns": profile.total.0 }));
            table::json(out, &head, "functions", rows)?;
        }
    }
    Ok(Vec::new())
}

fn fields(log: &Log, row: &FunctionProfile) -> Value {
    let function = log.function(row.function);
    let timed = |pick: fn(Durations) -> Nanos| row.durations.map(|all| pick(all).0);
    let figures = json!({
        "calls": function.calls(),
        "exact": function.is_exact(),
        "recorded_calls": row.recorded_calls,
        "total_ns": row.total.0,
        "self_ns": row.self_time.0,
        "min_ns": timed(|all| all.min),
        "p50_ns": timed(|all| all.p50),
        "p90_ns": timed(|all| all.p90),
        "p99_ns": timed(|all| all.p99),
        "max_ns": timed(|all| all.max),
        "lacks_short_calls": row.lacks_short_calls,
        "inferred_calls": row.inferred_calls,
        "open_calls": row.open_calls,
        "unwound_calls": row.unwound_calls,
        "switched_off_calls": row.switched_off_calls,
        "object": function.object().path.to_string_lossy(),
        "async": row.tasks.is_some(),
    });
    let tasks = row.tasks.map(|tasks| {
        json!({
            "ended_calls": tasks.ended,
            "dropped_calls": tasks.dropped,
            "wall_ns": tasks.wall.0,
            "busy_ns": tasks.busy.0,
            "polls": tasks.polls,
        })
    });
    let named = ui::joined(ui::function_fields(log, row.function), figures);
    ui::joined(named, tasks.unwrap_or_default())
}

fn print_table(log: &Log, profile: &Profile, top: usize, out: &mut dyn Write) -> io::Result<()> {
    if profile.functions.is_empty() {
        return writeln!(out, "No calls: {}.", ui::why_empty(log));
    }
    let shown = &profile.functions[..profile.functions.len().min(top)];
    let partial = shown.iter().any(|row| row.recorded_calls != log.function(row.function).calls());
    let rows = shown.iter().map(|row| {
        let timed = |cell: String| if log.has_times() { cell } else { String::new() };
        let known = |cell| if row.total.0 + row.recorded_calls > 0 { cell } else { "-".into() };
        let single = |pick: fn(Durations) -> Nanos, is_bound| {
            timed(row.durations.map_or("-".into(), |all| ui::time(pick(all), is_bound)))
        };
        [
            calls(log, row),
            if partial { timed(number(row.recorded_calls)) } else { String::new() },
            timed(known(duration(row.total))),
            timed(known(duration(row.self_time))),
            timed(known(share(row.self_time.0, profile.total.0))),
            single(|all| all.p50, row.lacks_short_calls),
            single(|all| all.p90, row.lacks_short_calls),
            single(|all| all.p99, row.lacks_short_calls),
            single(|all| all.max, false),
            format!("{}{}", log.label(row.function), remarks(row)),
        ]
    });
    let headings =
        ["calls", "recorded", "total", "self", "self%", "p50", "p90", "p99", "max", "function"];
    table::aligned(out, headings, rows)?;
    ui::rest(out, profile.functions.len(), top)?;

    if log.has_times() {
        print_tasks(log, shown, out)?;
        let events = count(log.events(), "event");
        let threads = count(log.threads().len() as u64, "thread");
        writeln!(out, "\n{events} on {threads}; {} in traced calls", duration(profile.total))?;
    }
    Ok(())
}

/// Prints a second table for the async functions, if there are any.
fn print_tasks(log: &Log, shown: &[FunctionProfile], out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Vec::new();
    for row in shown {
        if let Some(tasks) = row.tasks {
            rows.push([
                calls(log, row),
                number(tasks.ended),
                number(tasks.dropped),
                duration(tasks.wall),
                duration(tasks.busy),
                number(tasks.polls),
                log.label(row.function).into(),
            ]);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let headings = ["calls", "ended", "dropped", "wall", "busy", "polls", "async function"];
    table::aligned(out, headings, rows)
}

fn calls(log: &Log, row: &FunctionProfile) -> String {
    let function = log.function(row.function);
    ui::calls(function.calls(), function.is_exact())
}

/// Counts the frames whose time is a lower bound.
fn remarks(row: &FunctionProfile) -> String {
    let kinds = [
        (row.inferred_calls, "inferred"),
        (row.open_calls, "open"),
        (row.unwound_calls, "unwound"),
        (row.switched_off_calls, "switched off"),
    ];
    let present = kinds.iter().filter(|(count, _)| *count > 0);
    present.map(|(count, what)| format!(" [{} {what}]", number(*count))).collect()
}
