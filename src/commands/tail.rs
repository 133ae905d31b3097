//! `fdr tail`: where each thread was, and what it did last.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::text::{duration, time};
use fdr_reader::{Log, Nanos, Tail, Thread};
use serde_json::{Value, json};

use crate::ui::input::{Functions, Logs, Scope};
use crate::ui::table::{self, JsonRows};
use crate::ui::{self, Format, outline};

/// Show each thread's open stack and last calls
///
/// Run this after a crash or a hang. The thread that was active last comes first.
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
    /// Show only the first N threads; 0 shows all [default: 40 on a terminal, else all]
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.output.as_deref();
    args.logs.protect(path)?;
    let log = args.logs.open(&args.functions, &args.scope)?;
    anyhow::ensure!(log.has_times(), fdr_reader::Error::NoTimes);
    let calls = args.calls.unwrap_or(if args.last.is_some() { outline::MAX_CALLS } else { 20 });
    let top = ui::top(args.top, args.format == Format::Table, path);
    let mut threads: Vec<&Thread> = log.threads().iter().collect();
    threads.sort_by_key(|thread| (thread.has_ended, std::cmp::Reverse(thread.end)));

    ui::output::write(path, |out| {
        let tails = threads.iter().filter_map(|&thread| match log.tail(thread, args.last, calls) {
            Ok(tail) if tail.lines.is_empty() && calls > 0 => None,
            Ok(tail) => Some(Ok((thread, tail))),
            Err(error) => Some(Err(error)),
        });
        let mut tails = tails.take(top).peekable();
        match args.format {
            Format::Table if tails.peek().is_none() => {
                writeln!(out, "No calls: {}.", ui::why_empty(&log))?
            }
            Format::Table => {
                for next in tails {
                    let (thread, tail) = next?;
                    print(&log, thread, &tail, out)?;
                }
                ui::rest(out, threads.len(), top)?;
            }
            Format::Csv => {
                let columns = format!("host,pid,tid,thread,{}", outline::COLUMNS);
                writeln!(out, "{columns}")?;
                for next in tails {
                    let (thread, tail) = next?;
                    for line in &tail.lines {
                        let row =
                            ui::joined(ui::thread_fields(thread), outline::fields(&log, line));
                        table::csv_row(out, &columns, &row)?;
                    }
                }
            }
            Format::Json => {
                let mut rows = JsonRows::begin(out, &ui::summary(&log, &[]), "threads")?;
                for next in tails {
                    let (thread, tail) = next?;
                    let calls = tail.lines.iter().map(|line| outline::fields(&log, line));
                    table::json_row(rows.next_row()?, &fields(thread, &tail), "calls", calls)?;
                }
                rows.finish()?;
            }
        }
        Ok(())
    })?;
    ui::warn(log.caveats());
    Ok(ExitCode::SUCCESS)
}

fn fields(thread: &Thread, tail: &Tail) -> Value {
    let figures = json!({
        "end_ns": thread.end.0,
        "ended": thread.has_ended,
        "cut": tail.is_cut,
        "may_lack_callers": tail.may_lack_callers,
    });
    ui::joined(ui::thread_fields(thread), figures)
}

fn print(log: &Log, thread: &Thread, tail: &Tail, out: &mut dyn Write) -> io::Result<()> {
    let state = if thread.has_ended { "ended" } else { "last event" };
    let mut ago = String::new();
    if log.is_running()
        && let Ok(elapsed) = (log.start_time() + thread.end.into()).elapsed()
    {
        ago = format!(", {} ago", duration(elapsed.into()));
    }
    writeln!(out, "{}, {state} at {}{ago}", outline::heading(thread), time(thread.end))?;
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
