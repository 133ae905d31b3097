//! `fdr slowest`: the slowest calls of a function, and what each did.

mod answer;
mod awaits;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::text::{count, duration, printable, time};
use fdr_reader::{Explanation, FunctionIndex, Item, Line, Log, Outcome, SlowCall, Timing};
use serde_json::{Value, json};

use crate::ui::input::{DEFAULT_LOG, Functions, Logs, Names, Scope};
use crate::ui::table::{self, JsonRows};
use crate::ui::{self, Format, names, outline, waits};

/// A time between two polls gets a row if it is this part of the call or more.
const LEAST_GAP: u64 = 100;
/// The longest calls under one that are looked at for its answer alone.
const EXPLAINED_CALLS: usize = 40;

/// Show the slowest calls of a function, each with why it was slow and all that it called
#[derive(clap::Args)]
#[command(
    override_usage = "fdr slowest [OPTIONS] [LOG]... <GLOB>",
    after_help = "\
Examples:
  fdr slowest run.fdr handle_request
  fdr slowest snapshots/ 'Server::handle*' --top 50
  fdr slowest run.fdr '*' --thread 'worker*' --format json"
)]
pub struct Args {
    /// Logs or directories [default: run.fdr], and last the function; * and ? stand for any text and any character
    #[arg(value_name = "[LOG]... GLOB", required = true)]
    words: Vec<PathBuf>,
    #[command(flatten)]
    names: Names,
    /// How many calls to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    top: u32,
    /// Give the N longest calls under each a line, and sum up the rest
    /// [default: 40 on a terminal, else 100000]
    #[arg(long, value_name = "N", value_parser = outline::calls_limit)]
    calls: Option<usize>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    scope: Scope,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut paths, path) = (args.words, args.output.as_deref());
    let glob = paths.pop().unwrap_or_default();
    if paths.is_empty() {
        let is_log = glob.extension().is_some_and(|end| end == "fdr" || end == "live")
            || glob.to_string_lossy().ends_with('/');
        anyhow::ensure!(
            !is_log,
            "name a function after the log, as in `fdr slowest {} '*'`",
            glob.display()
        );
        paths.push(DEFAULT_LOG.into());
    }
    let (logs, glob) = (Logs { paths, names: args.names }, glob.to_string_lossy());
    logs.protect(path)?;
    let log = logs.open(&Functions { function: vec![glob.to_string()] }, &args.scope)?;
    let slowest = log.slowest(args.top as usize)?;
    let selected = || log.functions().iter().filter(|function| function.is_selected());
    let glob = printable(&glob);
    anyhow::ensure!(
        selected().next().is_some(),
        "no function matches `{glob}`; `fdr report` shows their names"
    );
    let default = || ui::top(None, args.format == Format::Table, path).min(outline::MAX_CALLS);
    let limit = args.calls.unwrap_or_else(default).max(1);

    ui::output::write(path, |out| {
        match args.format {
            Format::Table if slowest.is_empty() => {
                let counted = selected().map(|one| one.calls()).fold(0, u64::saturating_add);
                let counted = count(counted, "call");
                writeln!(out, "No recorded call of `{glob}`; the counters have {counted}.")?;
            }
            Format::Table => {
                for (rank, call) in (1..).zip(&slowest) {
                    print(&log, rank, call, &log.explain(call)?, &log.subtree(call, limit)?, out)?;
                }
            }
            Format::Csv => {
                let columns = format!("rank,pid,tid,{}", outline::COLUMNS);
                writeln!(out, "{columns}")?;
                for (rank, call) in (1..).zip(&slowest) {
                    let head = json!({ "rank": rank, "pid": log.threads()[call.thread].pid });
                    for line in log.subtree(call, limit)? {
                        let row = ui::joined(head.clone(), outline::fields(&log, &line));
                        table::csv_row(out, &columns, &row)?;
                    }
                }
            }
            Format::Json => {
                let mut rows = JsonRows::begin(out, &ui::summary(&log, &[]), "calls")?;
                for call in &slowest {
                    let lines = log.subtree(call, limit)?;
                    let subtree = lines.iter().map(|line| outline::fields(&log, line));
                    let explanation = log.explain(call)?;
                    let awaits = explanation.awaits.as_ref().map(|own| awaits::fields(&log, own));
                    let head =
                        ui::joined(fields(&log, call), answer::fields(&log, call, &explanation));
                    let head = ui::joined(head, json!({ "awaits": awaits }));
                    table::json_row(rows.next_row()?, &head, "subtree", subtree)?;
                }
                rows.finish()?;
            }
        }
        Ok(())
    })?;
    ui::warn(log.caveats());
    Ok(ExitCode::SUCCESS)
}

fn was_dropped(call: &SlowCall) -> bool {
    call.task.is_some_and(|task| task.outcome == Outcome::Dropped)
}

fn fields(log: &Log, call: &SlowCall) -> Value {
    let figures = json!({
        "start_ns": call.start.0,
        "duration_ns": call.duration.0,
        "timing": call.timing.name(),
        "ending": if was_dropped(call) { "dropped" } else { call.ending.name() },
        "inferred": call.is_inferred,
    "includes_tail_call": call.includes_tail_call,
        "busy_ns": call.task.map(|task| task.busy.0),
        "polls": call.task.map(|task| task.polls),
        "task": call.as_async().map(|own| own.id),
    "root_task": call.as_async().map(|own| own.root),
    "depth": call.depth,
        "callers": Value::from_iter(call.callers.iter().map(|&caller| log.label(caller))),
    });
    let figures = ui::joined(figures, waits::known_fields(Some(call.split)));
    let figures = ui::joined(figures, ui::location_fields(log, call.function));
    let thread = ui::thread_fields(&log.threads()[call.thread]);
    ui::joined(ui::joined(ui::function_fields(log, call.function), thread), figures)
}

/// As many of the nearest callers as fit in a line. Frames may be missing where it says `[off?]`.
fn callers_line(log: &Log, call: &SlowCall, callers: &[FunctionIndex]) -> String {
    const MARGIN: usize = "   under ... > ".len();
    let mut room = names::columns().saturating_sub(MARGIN);
    let mut named = Vec::new();
    for &caller in callers.iter().rev() {
        let may_hide = !log.off_callees(caller, call.start..=call.start).is_empty();
        let name =
            format!("{}{}", names::within(log, caller, 0), if may_hide { " > [off?]" } else { "" });
        match room.checked_sub(name.chars().count() + " > ".len()) {
            None if !named.is_empty() && !names::are_full() => break,
            left => room = left.unwrap_or(0),
        }
        named.push(name);
    }
    if call.depth.max(callers.len()) > named.len() {
        named.push("...".into());
    }
    named.reverse();
    named.join(" > ")
}

/// A call's heading, and where its time went.
fn print_answer(
    log: &Log,
    call: &SlowCall,
    explanation: &Explanation,
    lines: &[Line],
    out: &mut dyn Write,
) -> io::Result<()> {
    let exact = call.task.is_some() || call.ending.is_exact() && !call.is_inferred;
    let awaits = explanation.awaits.as_ref();
    let may_be_held = awaits.is_some_and(|own| own.may_be_held_open);
    let bound = match (exact, call.includes_tail_call) {
        _ if may_be_held => "perhaps ",
        (true, false) => "",
        (true, true) => "at most ",
        (false, false) => "at least ",
        (false, true) => "about ",
    };
    let took = format!("{bound}{}", ui::single(log, call.timing, duration(call.duration)));
    let ended = match call.pending {
        Some(_) if may_be_held => Some("pending, or held open by a span that it spawned"),
        Some(_) => Some("pending"),
        None if was_dropped(call) => Some("dropped"),
        None => outline::remark(call.ending),
    };
    let late = (call.timing == Timing::Late).then_some("late tick");
    let ended: String = ended.into_iter().chain(late).map(|how| format!(" [{how}]")).collect();
    let name = printable(&names::short(log, call.function)).into_owned();
    let thread = outline::heading(&log.threads()[call.thread]);
    writeln!(out, "{name} took {took}{ended} from {} on {thread}", time(call.start))?;
    if let Some(own) = awaits {
        awaits::print(log, call, own, out)?;
    }
    answer::print(log, call, explanation, lines, out)?;
    if let Some(task) = call.task {
        let busy = ui::rough_if(call.timing != Timing::Precise, duration(task.busy));
        writeln!(out, "   busy for {busy} in {}", count(task.polls, "poll"))?;
    }
    Ok(())
}

/// The same as text, for the viewer.
pub fn explained(log: &Log, call: &SlowCall) -> fdr_reader::Result<String> {
    let mut text = Vec::new();
    print_answer(log, call, &log.explain(call)?, &log.subtree(call, EXPLAINED_CALLS)?, &mut text)?;
    Ok(String::from_utf8_lossy(&text).into())
}

fn print(
    log: &Log,
    rank: u32,
    call: &SlowCall,
    explanation: &Explanation,
    lines: &[Line],
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, "{rank}. ")?;
    print_answer(log, call, explanation, lines, out)?;
    let awaits = explanation.awaits.as_ref();
    let callers = awaits.map_or(&call.callers, |own| &own.callers);
    if !callers.is_empty() {
        writeln!(out, "   under {}", printable(&callers_line(log, call, callers)))?;
    }
    let mut gaps = awaits.map_or(Vec::new(), |own| own.gaps.clone());
    gaps.retain(|gap| gap.duration.0 >= call.duration.0 / LEAST_GAP);
    if !lines.is_empty() || !gaps.is_empty() {
        outline::print_with_gaps(log, lines, &gaps, out)?;
    }
    if lines.iter().any(|line| matches!(line.item, Item::Omitted { .. })) {
        writeln!(out, "(shorter calls are summed up; --calls N gives more of them a line)")?;
    }
    writeln!(out)
}
