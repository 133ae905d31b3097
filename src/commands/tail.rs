//! `fdr tail`: where each thread was, and what it did last.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::text::{duration, time};
use fdr_reader::{Fate, Log, Nanos, ProcessEnd, Tail, Thread, UnwoundStack, Wait, WaitKind};
use serde_json::{Value, json};

use crate::ui::input::{Functions, Logs, Scope};
use crate::ui::pending::Pending;
use crate::ui::table::{self, JsonRows};
use crate::ui::{self, Format, outline, unwound, waits};

/// Show each thread's open stack and last calls, and the async calls that are pending
///
/// Run this after a crash or a hang. The thread that was active last comes first. After `fdr attach`, it
/// also shows the calls that each thread had open before.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr tail crash.fdr
  fdr tail crash.fdr --last 1ms --thread 'worker*'
  fdr tail running.fdr --calls 0")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// Show the calls in this much time before each thread's last event
    #[arg(long, value_name = "TIME")]
    last: Option<Nanos>,
    /// Show at most N ended calls for each thread [default: 20, or 100000 with --last]
    #[arg(long, value_name = "N", value_parser = outline::calls_limit)]
    calls: Option<usize>,
    /// Show only the first N threads, and as many tasks; 0 shows all [default: 40 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    scope: Scope,
}

/// A thread with records, with a stack that `fdr attach` has unwound, or with both.
#[derive(Clone, Copy)]
enum Shown<'a> {
    Recorded(&'a Thread, Option<&'a UnwoundStack>),
    Idle(&'a UnwoundStack),
}

impl<'a> Shown<'a> {
    fn thread(self) -> Option<&'a Thread> {
        match self {
            Shown::Recorded(thread, _) => Some(thread),
            Shown::Idle(_) => None,
        }
    }

    fn stack(self) -> Option<&'a UnwoundStack> {
        match self {
            Shown::Recorded(_, stack) => stack,
            Shown::Idle(stack) => Some(stack),
        }
    }

    fn fields(self, log: &Log) -> Value {
        match self {
            Shown::Recorded(thread, _) => ui::thread_fields(thread),
            Shown::Idle(stack) => unwound::thread_fields(log, stack),
        }
    }
}

/// The threads in their order, and then the stacks that are none of theirs.
fn paired<'a>(threads: Vec<&'a Thread>, stacks: &'a [UnwoundStack]) -> Vec<Shown<'a>> {
    let mut left: BTreeMap<_, _> = stacks
        .iter()
        .map(|stack| ((stack.recording, stack.pid, stack.tid, &stack.program), stack))
        .collect();
    let pair = |thread: &'a Thread| {
        Shown::Recorded(
            thread,
            left.remove(&(thread.recording, thread.pid, thread.tid, &thread.program)),
        )
    };
    let mut shown: Vec<_> = threads.into_iter().map(pair).collect();
    shown.extend(left.into_values().map(Shown::Idle));
    shown
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.output.as_deref();
    args.logs.protect(path)?;
    let log = args.logs.open(&args.functions, &args.scope)?;
    anyhow::ensure!(log.has_times(), fdr_reader::Error::NoTimes);
    let calls = args.calls.unwrap_or(if args.last.is_some() { outline::MAX_CALLS } else { 20 });
    let top = ui::top(args.top, args.format == Format::Table, path);
    let mut threads: Vec<&Thread> = log.threads().iter().collect();
    threads.sort_by_key(|thread| (thread.has_ended, std::cmp::Reverse(thread.end)));
    let stacks = log.unwound_stacks();
    let shown = paired(threads, &stacks);
    let pending = Pending::of(&log);

    ui::output::write(path, |out| {
        let tails = shown.iter().filter_map(|&shown| {
            match shown
                .thread()
                .map_or(Ok(Tail::default()), |thread| log.tail(thread, args.last, calls))
            {
                Ok(tail) if tail.lines.is_empty() && shown.stack().is_none() && calls > 0 => None,
                tail => Some(tail.map(|tail| (shown, tail))),
            }
        });
        let mut tails = tails.take(top).peekable();
        match args.format {
            Format::Table if tails.peek().is_none() && pending.is_empty() => {
                writeln!(out, "No calls: {}.", ui::why_empty(&log))?
            }
            Format::Table => {
                for next in tails {
                    let (shown, tail) = next?;
                    print(&log, shown, &tail, out)?;
                }
                ui::rest(out, shown.len(), top)?;
                pending.print(&log, top, out)?;
            }
            Format::Csv => {
                let columns = format!("host,pid,tid,thread,{}", outline::COLUMNS);
                writeln!(out, "{columns}")?;
                for next in tails {
                    let (shown, tail) = next?;
                    let calls = tail.lines.iter().map(|line| outline::fields(&log, line));
                    for line in shown.stack().into_iter().flat_map(unwound::frames).chain(calls) {
                        table::csv_row(out, &columns, &ui::joined(shown.fields(&log), line))?;
                    }
                }
            }
            Format::Json => {
                let head = ui::joined(
                    ui::summary(&log, &[]),
                    json!({ "pending": pending.json(&log, top) }),
                );
                let mut rows = JsonRows::begin(out, &head, "threads")?;
                for next in tails {
                    let (shown, tail) = next?;
                    let calls = tail.lines.iter().map(|line| outline::fields(&log, line));
                    table::json_row(rows.next_row()?, &fields(&log, shown, &tail), "calls", calls)?;
                }
                rows.finish()?;
            }
        }
        Ok(())
    })?;
    ui::warn(log.caveats());
    Ok(ExitCode::SUCCESS)
}

fn process_end(log: &Log, thread: &Thread) -> Option<ProcessEnd> {
    log.recordings()[thread.recording].end_of(thread)
}

/// The wait that a thread was in when its process was last seen, or from which a signal then woke it to die.
fn last_wait(log: &Log, thread: &Thread) -> Option<Wait> {
    /// A wait after which the thread ran for less than this part of its length is the one that it stood in.
    const PART: u64 = 10;
    if thread.has_ended {
        return None;
    }
    let end = process_end(log, thread)?;
    let waits = log.waits(thread).iter().filter(|wait| wait.kind != WaitKind::Unknown);
    let since_last_event = waits.filter(|wait| wait.start >= thread.end && wait.start < end.time);
    let is_last =
        |wait: &&Wait| end.time.0.saturating_sub(wait.end.0) <= (wait.end.0 - wait.start.0) / PART;
    since_last_event.filter(is_last).max_by_key(|wait| wait.end.0 - wait.start.0).copied()
}

fn fields(log: &Log, shown: Shown<'_>, tail: &Tail) -> Value {
    let wait = shown.thread().and_then(|thread| last_wait(log, thread));
    let figures = json!({
        "end_ns": shown.thread().map(|thread| thread.end.0),
        "ended": shown.thread().is_some_and(|thread| thread.has_ended),
        "cpu": shown.thread().and_then(|thread| thread.cpu),
        "last_wait": wait.map(|wait| json!({ "kind": wait.kind.name(), "start_ns": wait.start.0, "end_ns": wait.end.0 })),
        "process_end": shown.thread().and_then(|thread| process_end(log, thread)).as_ref().map(waits::ending_fields),
        "cut": tail.is_cut,
        "may_lack_callers": tail.may_lack_callers,
        "open_at_attach": shown.stack().map(unwound::fields),
    });
    ui::joined(shown.fields(log), figures)
}

fn print(log: &Log, shown: Shown<'_>, tail: &Tail, out: &mut dyn Write) -> io::Result<()> {
    let thread = match shown {
        Shown::Recorded(thread, _) => thread,
        Shown::Idle(stack) => {
            let heading = outline::heading_by_ids(
                (stack.tid, &stack.name),
                (stack.pid, stack.program_name()),
            );
            writeln!(out, "{heading}, with no call in the log")?;
            unwound::print(stack, out)?;
            return writeln!(out);
        }
    };
    let state = if thread.has_ended { "ended" } else { "last event" };
    let mut ago = String::new();
    if log.is_running()
        && let Ok(elapsed) = (log.start_time() + thread.end.into()).elapsed()
    {
        ago = format!(", {} ago", duration(elapsed.into()));
    }
    writeln!(out, "{}, {state} at {}{ago}", outline::heading(thread), time(thread.end))?;
    let end = process_end(log, thread).filter(|end| end.fate != Fate::Running || !log.is_running());
    let end = end.map(|end| format!("its process {}", waits::ending(&end)));
    let wait = last_wait(log, thread)
        .map(|wait| format!("{} since {}", wait.kind.name(), time(wait.start)));
    let core = thread.cpu.map(|core| format!("last on core {core}"));
    let facts: Vec<_> = [end, wait, core].into_iter().flatten().collect();
    if !facts.is_empty() {
        writeln!(out, "({})", facts.join("; "))?;
    }
    if let Some(stack) = shown.stack() {
        unwound::print(stack, out)?;
    }
    if tail.may_lack_callers {
        writeln!(
            out,
            "(its earlier records are gone, so outer calls that never ended are unknown)"
        )?;
    }
    if tail.is_cut {
        writeln!(out, "(earlier calls are left out; --calls N shows more)")?;
    }
    if tail.lines.is_empty() {
        writeln!(out, "(no open call)")?;
    } else {
        outline::print(log, &tail.lines, out)?;
    }
    writeln!(out)
}
