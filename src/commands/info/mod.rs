//! `fdr info`: what a log holds and lacks.

mod binary;
mod off;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::process::ExitCode;

use fdr_reader::text::{self, count, duration, number, printable, time};
use fdr_reader::{CoarseClock, Log, Nanos, Object, Recording, Switch, Thread, Trigger};
use serde_json::{Value, json};

use crate::ui::input::{Functions, Logs, Scope};
use crate::ui::{self, Format, table, unpatched, waits};

/// The names that a line about a switch spells out.
const NAMED_FUNCTIONS: usize = 5;

/// Describe a log, or say what is instrumented in a binary
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr info run.fdr
  fdr info snapshots/ --format json
  fdr info ./server")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// How to print; csv lists the threads
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Show only N threads, switches and triggers; 0 shows all [default: 40 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// List the functions that are off, and who turned each off
    #[arg(long)]
    off: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let [path] = &args.logs.paths[..]
        && binary::is_elf(path)
    {
        anyhow::ensure!(args.format == Format::Table, "a binary is described only as a table");
        binary::run(path)?;
        return Ok(ExitCode::SUCCESS);
    }
    let log = args.logs.open(&Functions::default(), &Scope::default())?;
    let top = ui::top(args.top, args.format == Format::Table, None);
    if args.off {
        ui::output::write(None, |out| Ok(off::print(&log, args.format, out)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let recordings = log.recordings().iter().enumerate();
    let threads_of = |index| {
        let start = log.threads().partition_point(|thread| thread.recording < index);
        let end = log.threads().partition_point(|thread| thread.recording <= index);
        &log.threads()[start..end]
    };
    ui::output::write(None, |out| {
        match args.format {
            Format::Table => {
                for (index, recording) in recordings {
                    describe(&log, recording, threads_of(index), top, out)?;
                }
                let ran = log.functions().iter().filter(|function| function.calls() > 0).count();
                let all = count(log.functions().len() as u64, "instrumented function");
                let events = count(log.events(), "event");
                let buffers = count(log.buffers() as u64, "buffer");
                writeln!(out, "{events} in {buffers}; {} of {all} ran", number(ran as u64))?;
                unpatched::print_shares(&log, out)?;
                unpatched::print(&log, usize::MAX, out)?;
            }
            Format::Csv => {
                let columns = "host,program,pid,tid,thread,events,start_ns,end_ns,whole,ended";
                table::csv(out, columns, log.threads().iter().take(top).map(thread_fields))?;
            }
            Format::Json => {
                let sizes = json!({ "buffers": log.buffers(), "functions": log.functions().len() });
                let rows = recordings.map(|(index, one)| fields(&log, one, threads_of(index), top));
                let head = ui::joined(ui::summary(&log, &[]), sizes);
                table::json(out, &ui::joined(head, unpatched::field(&log)), "recordings", rows)?;
            }
        }
        Ok(())
    })?;
    ui::warn(log.caveats());
    Ok(ExitCode::SUCCESS)
}

fn thread_fields(thread: &Thread) -> Value {
    let figures = json!({
        "events": thread.events,
        "start_ns": thread.start.0,
        "end_ns": thread.end.0,
        "whole": thread.is_whole,
        "ended": thread.has_ended,
    });
    ui::joined(ui::thread_fields(thread), figures)
}

fn fields(log: &Log, recording: &Recording, threads: &[Thread], top: usize) -> Value {
    let windows = recording.windows.iter().map(|window| {
        let end = Some(window.end().0).filter(|&end| end != u64::MAX);
        json!({ "start_ns": window.start().0, "end_ns": end })
    });
    let objects = recording.objects.iter().map(|object| {
        let path = object.path.to_string_lossy();
        let build_id = text::hex(&object.build_id);
        json!({ "path": path, "kind": object.kind.name(), "build_id": build_id })
    });
    let switches = recording.switches.iter().take(top).map(|switch| {
        json!({
            "time_ns": switch.time.0,
            "pid": switch.pid,
            "on": switch.on,
            "cause": switch.cause.name(),
            "functions": Value::from_iter(switch.functions.iter().map(|&one| log.label(one))),
        })
    });
    let triggers = recording.triggers.iter().take(top).map(|trigger| {
        json!({
            "start_ns": trigger.start.0,
            "end_ns": trigger.end.0,
            "pid": trigger.pid,
            "tid": threads.iter().find(|one| one.number == trigger.thread).map(|one| one.tid),
            "cause": trigger.cause.name(),
            "function": trigger.function.map(|function| log.label(function)),
        })
    });
    let programs = recording.programs.values().map(|path| path.to_string_lossy());
    json!({
        "id": text::hex(&recording.id),
        "paths": Value::from_iter(recording.paths.iter().map(|path| path.to_string_lossy())),
        "host": &*recording.host,
        "mode": recording.mode.name(),
        "live": recording.is_live,
        "started": text::date(recording.start_time),
        "ticks_per_second": recording.rate.ticks_per_second(),
        "coarse_clock": recording.coarse_clock.as_ref().map(|clock| coarse_fields(clock, top)),
        "min_duration_ns": recording.min_duration.0,
        "uncounted_calls": recording.missing.uncounted_calls,
        "skipped_triggers": recording.missing.skipped_triggers,
        "windows": Value::from_iter(windows),
        "programs": Value::from_iter(programs),
        "objects": Value::from_iter(objects),
        "threads": Value::from_iter(threads.iter().take(top).map(thread_fields)),
        "switches": Value::from_iter(switches),
        "triggers": Value::from_iter(triggers),
    "off": Value::from_iter(log.off_functions(recording).iter().map(|one| log.label(one.function))),
        "has_waits": recording.has_waits(),
        "process_ends": Value::from_iter(recording.process_ends.iter().take(top).map(waits::ending_fields)),
    })
}

fn coarse_fields(clock: &CoarseClock, top: usize) -> Value {
    let stops = clock
        .stops
        .iter()
        .take(top)
        .map(|stop| json!({ "start_ns": stop.start.0, "end_ns": stop.end.0 }));
    json!({
            "resolution_ns": clock.resolution.0,
            "late_ticks": clock.late_ticks,
            "longest_stop_ns": clock.longest_stop.0,
            "stops": Value::from_iter(stops),
            "last_tick_ns": clock.last_tick.map(|time| time.0),
    })
}

fn describe(
    log: &Log,
    recording: &Recording,
    threads: &[Thread],
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut list = |key: &str, values: Vec<String>| {
        for value in values.iter().take(top) {
            writeln!(out, "{key:<10} {}", printable(value))?;
        }
        ui::rest(out, values.len(), top)
    };
    let started = format!("{} on {}", text::date(recording.start_time), recording.host);
    let programs: BTreeSet<_> = recording.programs.values().collect();
    list("log", recording.paths.iter().map(|path| path.display().to_string()).collect())?;
    list("recording", vec![text::hex(&recording.id)])?;
    list("started", vec![started])?;
    list("mode", vec![mode_line(recording)])?;
    let stops = recording.coarse_clock.iter().flat_map(|clock| &clock.stops);
    list(
        "late tick",
        stops
            .map(|stop| {
                format!("the clock stood still from {} to {}", time(stop.start), time(stop.end))
            })
            .collect(),
    )?;
    list("events", vec![events_line(recording, threads)])?;
    list("window", recording.windows.iter().map(window_line).collect())?;
    list("program", programs.iter().map(|path| path.display().to_string()).collect())?;
    list("object", recording.objects.iter().map(|object| object_line(object)).collect())?;
    list("switch", recording.switches.iter().map(|one| switch_line(log, one)).collect())?;
    let off = log.off_functions(recording).len() as u64;
    let off_line = format!("{}; --off lists them", count(off, "function"));
    list("off", Vec::from_iter((off > 0).then_some(off_line)))?;
    list("trigger", recording.triggers.iter().map(|one| trigger_line(log, one)).collect())?;
    let ends =
        recording.process_ends.iter().map(|end| format!("{} {}", end.pid, waits::ending(end)));
    list("process", ends.collect())?;
    writeln!(out)?;
    if !threads.is_empty() {
        let rows = threads.iter().take(top).map(|thread| {
            let state = if thread.is_whole { "" } else { " [records missing]" };
            let name = format!("{} ({}){state}", thread.name, thread.program_name());
            let pid = thread.pid.to_string();
            let tid = thread.tid.to_string();
            [pid, tid, number(thread.events), time(thread.start), time(thread.end), name]
        });
        table::aligned(out, ["process", "thread", "events", "from", "to", "name"], rows)?;
        ui::rest(out, threads.len(), top)?;
        writeln!(out)?;
    }
    Ok(())
}

fn mode_line(recording: &Recording) -> String {
    let layout = if recording.is_live { "live" } else { "closed" };
    if recording.mode == fdr_reader::Mode::Count {
        return format!("count, {layout}");
    }
    let megahertz = recording.rate.ticks_per_second() as f64 / 1e6;
    let coarse = recording
        .coarse_clock
        .as_ref()
        .map(|clock| format!(", coarse with a tick of {}", duration(clock.resolution)));
    format!(
        "{}, {layout}, clock at {megahertz:.1} MHz{}",
        recording.mode.name(),
        coarse.unwrap_or_default()
    )
}

fn events_line(recording: &Recording, threads: &[Thread]) -> String {
    let kept = number(threads.iter().map(|thread| thread.events).sum());
    let lost = number(recording.missing.lost_events);
    let overwritten = number(recording.missing.overwritten_events);
    let filtered = number(recording.missing.filtered_events);
    format!("{kept} kept, {lost} lost, {overwritten} overwritten, {filtered} filtered")
}

fn window_line(window: &RangeInclusive<Nanos>) -> String {
    match *window.end() {
        Nanos(u64::MAX) => format!("from {}", time(*window.start())),
        end => format!("from {} to {}", time(*window.start()), time(end)),
    }
}

fn object_line(object: &Object) -> String {
    let id = if object.build_id.is_empty() { "none".into() } else { text::hex(&object.build_id) };
    format!("{} ({}, build id {id})", object.path.display(), object.kind.name())
}

fn switch_line(log: &Log, switch: &Switch) -> String {
    let named = switch.functions.iter().take(NAMED_FUNCTIONS);
    let mut names: Vec<_> = named.map(|&function| ui::names::within(log, function, 0)).collect();
    if switch.functions.len() > NAMED_FUNCTIONS {
        names.push("...".into());
    }
    let at = time(switch.time);
    let functions = count(switch.functions.len() as u64, "function");
    let state = if switch.on { "on" } else { "off" };
    let cause = switch.cause.name();
    format!("{at}: {functions} {state} in process {} ({cause}): {}", switch.pid, names.join(", "))
}

fn trigger_line(log: &Log, trigger: &Trigger) -> String {
    let name =
        trigger.function.map_or(String::new(), |one| format!(" {}", ui::names::short(log, one)));
    let length = duration(Nanos(trigger.end.0 - trigger.start.0));
    let cause = trigger.cause.name();
    format!("{}: {cause}{name} after {length} in process {}", time(trigger.end), trigger.pid)
}
