//! `fdr enable` and `fdr disable`: turn functions of a running recording on and off.

use std::process::ExitCode;

use anyhow::Result;

use super::live::Target;

#[derive(clap::Args)]
#[command(
    after_help = "Each process carries the command out at its next instrumented call. Only the log's owner can give one.

Examples:
  fdr record --paused -- ./server &
  fdr enable run.fdr             record from now on
  fdr disable run.fdr 'json::*'  except these
  fdr disable run.fdr            pause again"
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The functions, by demangled name [default: all that the options and the budget allow]
    glob: Option<String>,
}

pub fn run(args: Args, on: bool) -> Result<ExitCode> {
    let matched = args.target.open()?.switch(on, args.glob.as_deref())?;
    if matched == 0
        && let Some(glob) = args.glob
    {
        let hint = format!("a glob matches the whole name, so try '*{glob}*'");
        eprintln!("fdr: '{glob}' matches no function that is loaded now; {hint}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
