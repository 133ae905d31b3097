//! `fdr wait`: waits until a log is complete.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fdr_core::{Nanos, ParseError};

/// Wait until no process can write to a log any more
#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if the timeout comes first.

Example:
  fdr record -- ./daemon && fdr wait run.fdr --timeout 30s && fdr report run.fdr")]
pub struct Args {
    /// The log
    log: PathBuf,
    /// Give up after this long, such as 500ms; a bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = seconds_or_duration)]
    timeout: Option<Nanos>,
}

fn seconds_or_duration(text: &str) -> Result<Nanos, ParseError> {
    text.parse().or_else(|error| format!("{text}s").parse().map_err(|_| error))
}

pub fn run(args: Args) -> Result<ExitCode> {
    if fdr_supervise::wait_until_complete(&args.log, args.timeout.map(Into::into))? {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("fdr: {0} is still being written; `fuser {0}` shows by whom", args.log.display());
    Ok(ExitCode::FAILURE)
}
