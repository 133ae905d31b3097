//! The report with a row for each function.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use fdr_reader::text::{count, duration, number, share};
use fdr_reader::{Caveat, FunctionProfile, Log, Profile, Quantile, Result, Time};
use serde_json::{Value, json};

use super::summary::summary;
use crate::ui::{self, Format, table, waits};

const COLUMNS: &str = "name,calls,exact,recorded_calls,total_ns,self_ns,min_ns,p50_ns,p90_ns,\
    p99_ns,max_ns,inferred_calls,open_calls,unwound_calls,async,ended_calls,dropped_calls,wall_ns,\
    busy_ns,polls,label,object,lacks_short_calls,switched_off_calls,blocked_ns,preempted_ns,\
    run_timed_calls,run_total_ns,run_self_ns,run_p99_ns,run_max_ns,coarse";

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

/// Puts the time that the user has asked for in place of the wall time.
fn weigh(log: &Log, mut profile: Profile) -> Profile {
    profile.total = profile.split.weigh(log.time(), profile.total);
    for row in &mut profile.functions {
        row.total = row.split.weigh(log.time(), row.total);
        row.self_time = row.self_split.weigh(log.time(), row.self_time);
    }
    profile
}

fn sorted(log: &Log, mut profile: Profile, sort: Sort) -> Profile {
    profile.functions.sort_by_cached_key(|row| {
        let timed = |quantile| row.duration(quantile).unwrap_or_default().0;
        let figure = match sort {
            Sort::Name => return (Reverse(0), log.label(row.function)),
            Sort::Total => row.total.0,
            Sort::SelfTime => row.self_time.0,
            Sort::Calls => log.function(row.function).calls(),
            Sort::Min => timed(Quantile::Min),
            Sort::P50 => timed(Quantile::P50),
            Sort::P90 => timed(Quantile::P90),
            Sort::P99 => timed(Quantile::P99),
            Sort::Max => timed(Quantile::Max),
            Sort::Wall => row.tasks.map_or(row.total, |tasks| tasks.wall).0,
        };
        (Reverse(figure), "")
    });
    profile
}

pub fn print(
    log: &Log,
    format: Format,
    top: usize,
    sort: Sort,
    out: &mut dyn Write,
) -> Result<Vec<Caveat>> {
    let prepared = |profile| sorted(log, weigh(log, profile), sort);
    let (profile, folded) = (prepared(log.profile()?), log.folded_profile().map(prepared));
    let of_run = folded.as_ref().or((log.has_times() && log.has_all_records()).then_some(&profile));
    let of_run: HashMap<_, _> =
        of_run.iter().flat_map(|run| &run.functions).map(|row| (row.function, row)).collect();
    let rows = profile.functions.iter().take(top);
    let rows = rows
        .map(|row| ui::joined(fields(log, row), run_fields(of_run.get(&row.function).copied())));
    match (format, &folded) {
        (Format::Table, None) => print_table(log, &profile, &profile, top, out)?,
        (Format::Table, Some(folded)) => print_table(log, folded, &profile, top, out)?,
        (Format::Csv, _) => table::csv(out, COLUMNS, rows)?,
        (Format::Json, _) => {
            let head = ui::joined(summary(log, &[]), json!({ "total_ns": profile.total.0 }));
            table::json(out, &head, "functions", rows)?;
        }
    }
    Ok(Vec::new())
}

/// The figures of the whole run, where the log has them.
fn run_fields(row: Option<&FunctionProfile>) -> Value {
    let timed = |quantile| Some(row?.duration(quantile)?.0);
    json!({
        "run_timed_calls": row.map(|row| row.timed_calls),
        "run_total_ns": row.map(|row| row.total.0),
        "run_self_ns": row.map(|row| row.self_time.0),
        "run_p99_ns": timed(Quantile::P99),
        "run_max_ns": timed(Quantile::Max),
    })
}

fn fields(log: &Log, row: &FunctionProfile) -> Value {
    let function = log.function(row.function);
    let timed = |quantile| row.duration(quantile).map(|time| time.0);
    let figures = json!({
        "calls": function.calls(),
        "exact": function.is_exact(),
        "recorded_calls": row.recorded_calls,
        "total_ns": row.total.0,
        "self_ns": row.self_time.0,
        "min_ns": timed(Quantile::Min),
        "p50_ns": timed(Quantile::P50),
        "p90_ns": timed(Quantile::P90),
        "p99_ns": timed(Quantile::P99),
        "max_ns": timed(Quantile::Max),
        "lacks_short_calls": row.lacks_short_calls,
        "inferred_calls": row.inferred_calls,
        "open_calls": row.open_calls,
        "unwound_calls": row.unwound_calls,
        "switched_off_calls": row.switched_off_calls,
    "calls_with_tail": row.calls_with_tail,
    "callees_with_tail": row.callees_with_tail,
        "object": function.object().path.to_string_lossy(),
        "async": row.tasks.is_some(),
        "coarse": function.is_coarse(),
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
    let figures = ui::joined(figures, waits::fields(log, Some(row.split)));
    let named = ui::joined(ui::function_fields(log, row.function), figures);
    ui::joined(named, tasks.unwrap_or_default())
}

/// `profile` may be that of the whole run, of which `of_records` has the async calls.
fn print_table(
    log: &Log,
    profile: &Profile,
    of_records: &Profile,
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    if profile.functions.is_empty() {
        return writeln!(out, "No calls: {}.", ui::why_empty(log));
    }
    let shown = &profile.functions[..profile.functions.len().min(top)];
    let partial = shown.iter().any(|row| row.recorded_calls != log.function(row.function).calls());
    let rows = shown.iter().map(|row| {
        let has_tail = row.calls_with_tail > 0;
        let timed = |cell: String| if log.has_times() { cell } else { String::new() };
        let known = |cell| {
            if row.total.0 + row.recorded_calls > 0 { ui::of_run(log, cell) } else { "-".into() }
        };
        // Single calls have only their wall time.
        let single = |quantile, is_bound| match log.time() {
            Time::Wall => timed(row.duration(quantile).map_or("-".into(), |time| {
                let is_coarse = log.function(row.function).is_coarse();
                ui::of_run(log, ui::rough_if(is_coarse, ui::time(time, is_bound || has_tail)))
            })),
            _ => String::new(),
        };
        let [blocked, preempted] =
            waits::cells(log, Some(row.split)).map(|cell| ui::of_run(log, cell));
        let total = ui::bounded(waits::weighed(log, row.total, row.split), has_tail, false);
        let own = |cell| ui::bounded(cell, has_tail, row.callees_with_tail > 0);
        let cells = [
            calls(log, row),
            if partial { timed(number(row.recorded_calls)) } else { String::new() },
            timed(known(total)),
            timed(known(own(waits::weighed(log, row.self_time, row.self_split)))),
            timed(known(own(ui::sum(log, share(row.self_time.0, profile.total.0))))),
            blocked,
            preempted,
            single(Quantile::P50, row.lacks_short_calls),
            single(Quantile::P90, row.lacks_short_calls),
            single(Quantile::P99, row.lacks_short_calls),
            single(Quantile::Max, false),
            remarks(row),
        ];
        (cells, row.function.into())
    });
    let headings = [
        "calls",
        "recorded",
        "total",
        "self",
        "self%",
        "blocked",
        "preempted",
        "p50",
        "p90",
        "p99",
        "max",
        "function",
    ];
    table::named(out, log, headings, rows)?;
    ui::rest(out, profile.functions.len(), top)?;

    if log.has_times() {
        print_tasks(log, &of_records.functions[..of_records.functions.len().min(top)], out)?;
        let events = count(log.events(), "event");
        let threads = count(log.threads().len() as u64, "thread");
        let what = match log.time() {
            Time::Cpu => " running",
            Time::Blocked => " blocked",
            _ => "",
        };
        let when = if std::ptr::eq(profile, of_records) { "" } else { " over the whole run" };
        let total = ui::of_run(log, waits::weighed(log, profile.total, profile.split));
        writeln!(out, "\n{events} on {threads}; {total}{what} in traced calls{when}")?;
    }
    Ok(())
}

/// Prints a second table for the async functions, if there are any.
fn print_tasks(log: &Log, shown: &[FunctionProfile], out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Vec::new();
    for row in shown {
        if let Some(tasks) = row.tasks {
            // They are of the calls that have ended.
            let known = |figure| if tasks.ended + tasks.dropped == 0 { "-".into() } else { figure };
            let timed =
                |time| known(ui::rough_if(log.function(row.function).is_coarse(), duration(time)));
            rows.push((
                [
                    calls(log, row),
                    number(tasks.ended),
                    number(tasks.dropped),
                    timed(tasks.wall),
                    timed(tasks.busy),
                    known(number(tasks.polls)),
                    String::new(),
                ],
                row.function.into(),
            ));
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let headings = ["calls", "ended", "dropped", "wall", "busy", "polls", "async function"];
    table::named(out, log, headings, rows)
}

fn calls(log: &Log, row: &FunctionProfile) -> String {
    let function = log.function(row.function);
    ui::calls(function.calls(), function.is_exact())
}

/// Counts the frames whose time is a bound.
fn remarks(row: &FunctionProfile) -> String {
    let kinds = [
        (row.inferred_calls, "inferred"),
        (row.open_calls, "open"),
        (row.unwound_calls, "unwound"),
        (row.switched_off_calls, "switched off"),
        (row.calls_with_tail, "with a tail call"),
    ];
    let present = kinds.iter().filter(|(count, _)| *count > 0);
    present.map(|(count, what)| format!(" [{} {what}]", number(*count))).collect()
}
