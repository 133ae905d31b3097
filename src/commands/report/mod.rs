//! `fdr report`: calls and time, by function, by stack, or around one function.

mod callers;
mod flat;
mod summary;
mod tree;

use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::Nanos;

use crate::ui::input::{Functions, Logs, Scope, Weight};
use crate::ui::{self, Format, unpatched};

/// Show each function's calls, time and percentiles
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr report run.fdr --sort self --top 20
  fdr report run.fdr --time cpu
  fdr report run.fdr --tree --function handle_request
  fdr report run.fdr --callers malloc
  fdr report run.fdr --thread 'worker*' --from 2s --until 2.5s --format json")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// What to sort functions by
    #[arg(long, value_enum, default_value_t, conflicts_with_all = ["tree", "callers"])]
    sort: flat::Sort,
    /// Show only the first N rows; 0 shows all [default: 40 on a terminal, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show the call tree
    #[arg(long)]
    tree: bool,
    /// Show at most N levels of the tree
    #[arg(long, value_name = "N", requires = "tree")]
    depth: Option<usize>,
    /// Show the callers and the callees of the functions that match
    #[arg(long, visible_alias = "callees", value_name = "GLOB")]
    #[arg(conflicts_with_all = ["tree", "function", "time"])]
    callers: Option<String>,
    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    weight: Weight,
    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    scope: Scope,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let path = args.output.as_deref();
    args.logs.protect(path)?;
    args.functions.function.extend(args.callers.clone());
    let log = args.logs.open_weighing(&args.functions, &args.scope, args.weight, Nanos(0))?;
    let top = ui::top(args.top, args.format == Format::Table, path);
    let more = ui::output::write(path, |out| {
        let more = match &args.callers {
            Some(_) => callers::print(&log, args.format, top, out)?,
            None if args.tree => tree::print(&log, args.format, top, args.depth, out)?,
            None => flat::print(&log, args.format, top, args.sort, out)?,
        };
        if args.format == Format::Table {
            unpatched::print(&log, unpatched::IN_REPORT, out)?;
        }
        Ok(more)
    })?;
    ui::warn(log.caveats().iter().chain(&more));
    Ok(ExitCode::SUCCESS)
}
