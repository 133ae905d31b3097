//! What the subcommands that read logs share: their arguments, and how they print.

pub mod input;
pub mod outline;
pub mod output;
pub mod table;
pub mod unpatched;

use fdr_reader::{Caveat, FunctionIndex, Log, Thread, text};
use serde_json::{Value, json};

/// How a view is printed.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// A row for each line, with times in nanoseconds
    Csv,
    /// One object, with times in nanoseconds
    Json,
}

/// Tells the user on stderr what the view leaves out.
pub fn warn<'a>(caveats: impl IntoIterator<Item = &'a Caveat>) {
    caveats.into_iter().for_each(|caveat| say(&caveat.message));
}

/// Prints a line on stderr, which may be a closed pipe.
pub fn say(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "fdr: {}", text::printable(message));
}

/// The fields that every JSON view starts with.
pub fn summary(log: &Log, more: &[Caveat]) -> Value {
    let (missing, span) = (log.missing(), log.span());
    let caveats: Vec<_> = log.caveats().iter().chain(more).map(|one| &one.message).collect();
    json!({
        "events": log.events(),
        "lost_events": missing.lost_events,
        "overwritten_events": missing.overwritten_events,
        "filtered_events": missing.filtered_events,
        "has_times": log.has_times(),
        "start_ns": span.as_ref().map(|span| span.start().0),
        "end_ns": span.as_ref().map(|span| span.end().0),
        "caveats": caveats,
    })
}

/// The fields of `first` followed by those of `second`.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

/// The fields that name a function.
pub fn function_fields(log: &Log, function: FunctionIndex) -> Value {
    json!({ "name": log.function(function).name(), "label": log.label(function) })
}

/// The fields that name a thread.
pub fn thread_fields(thread: &Thread) -> Value {
    json!({
        "host": &*thread.host,
        "program": thread.program_name(),
        "pid": thread.pid,
        "tid": thread.tid,
        "thread": thread.name,
    })
}

/// A count, marked if it is a lower bound.
pub fn calls(count: u64, exact: bool) -> String {
    format!("{}{}", if exact { "" } else { ">=" }, text::number(count))
}

/// A duration, marked if it is an upper bound.
pub fn time(length: fdr_reader::Nanos, is_bound: bool) -> String {
    format!("{}{}", if is_bound { "<=" } else { "" }, text::duration(length))
}

/// How many rows to show: as asked, or a screenful if a person is looking.
pub fn top(asked: Option<usize>, is_table: bool, path: Option<&std::path::Path>) -> usize {
    use std::io::IsTerminal;
    match asked {
        None if is_table && output::is_stdout(path) && std::io::stdout().is_terminal() => 40,
        None | Some(0) => usize::MAX,
        Some(rows) => rows,
    }
}

/// Ends a table that shows only the first `top` of its `rows`.
pub fn rest(out: &mut dyn std::io::Write, rows: usize, top: usize) -> std::io::Result<()> {
    match rows.saturating_sub(top) {
        0 => Ok(()),
        more => writeln!(out, "... and {} more; --top 0 shows all", text::number(more as u64)),
    }
}

/// Why a view has no calls to show, and what to do about it.
pub fn why_empty(log: &Log) -> &'static str {
    let functions = log.functions();
    if functions.is_empty() {
        "the log names no instrumented function; build the program with `fdr cc` or `fdr cargo`, \
         or mark functions with #[instrument]"
    } else if functions.iter().any(|function| function.calls() > 0) {
        "none is in the window and passes the filters; `fdr info` shows the threads and times"
    } else if functions.iter().all(|function| function.unpatched().is_some()) {
        "the recorder left every function alone; `fdr info` says why"
    } else if functions.iter().all(|function| !function.is_exact()) {
        "tracing was off or kept nothing; see --only, --skip and --paused of `fdr record`, or XRay's thresholds"
    } else {
        "no instrumented function ran; `fdr coverage` lists them"
    }
}

/// The margin of a frame with `depth` callers. Past 40 it stops growing and states the depth.
pub fn indent(depth: usize) -> String {
    const LEVELS: usize = 40;
    let margin = "  ".repeat(depth.min(LEVELS));
    if depth > LEVELS { format!("{margin}({depth}) ") } else { margin }
}

/// Parses a share such as `10%` or `2.5`.
pub fn percent(text: &str) -> Result<f64, String> {
    let share = text.trim().trim_end_matches('%').parse().ok();
    share
        .filter(|share: &f64| share.is_finite() && *share >= 0.0)
        .ok_or("write a percentage, as in 10%".into())
}
