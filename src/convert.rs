//! `fdr convert`: a log in the format of another tool. Each format is a file in `fdr_reader::export`.

use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::export;

use crate::view;
use crate::view::input::{Functions, Logs, Scope};

/// Write a flame graph, or the input of another tool
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr convert run.fdr --to flamegraph -o run.svg
  fdr convert run.fdr --to flamegraph --function handle_request -o request.svg
  fdr convert run.fdr --to folded | sort -k2 -n | tail")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// The format to write
    #[arg(long, value_enum, value_name = "FORMAT")]
    to: Target,
    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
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
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.output.as_deref();
    args.logs.protect(path)?;
    if args.to != Target::Folded {
        view::output::refuse_terminal(path)?;
    }
    let log = args.logs.open(&args.functions, &args.scope)?;
    let more = view::output::write(path, |out| match args.to {
        Target::Folded => export::folded(&log, out),
        Target::Flamegraph => export::flamegraph(&log, out),
    });
    view::warn(log.caveats());
    view::warn(&more?);
    Ok(ExitCode::SUCCESS)
}
