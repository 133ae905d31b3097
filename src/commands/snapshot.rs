//! `fdr snapshot`: copies a running recording.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fdr_core::Nanos;

use super::live::Target;

/// Save a copy of a running recording, without pausing it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr snapshot run.fdr -o now.fdr
  fdr snapshot 4711 --last 2s -o 'slow-%t.fdr'")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Only this much of the latest time, such as 2s
    #[arg(long, value_name = "DURATION")]
    last: Option<Nanos>,
    /// The file to write; %t stands for the time and %h for the host
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.target.open()?.snapshot(args.last, &args.output)?;
    Ok(ExitCode::SUCCESS)
}
