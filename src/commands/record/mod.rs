//! `fdr record`: runs a program with libfdr preloaded, and looks after its log.

mod flags;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::libs::Libs;

/// Run a program and record its function calls
///
/// The program's input, output and exit status are left alone. Options in FDR_OPTIONS apply too, and
/// the flags override them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr record -- ./app --port 80                keep the latest calls in run.fdr
  fdr record --patch -- ./stock-binary         record a program that was not rebuilt
  fdr record --mode stream -o all.fdr -- ./app keep every call
  fdr record --budget 2% --slow 'handle>25ms' --snapshots slow -- ./server")]
pub struct Args {
    #[command(flatten)]
    flags: flags::Flags,
    /// Say nothing unless something goes wrong
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.flags.with_environment()?;
    let library = Libs::unpack()?.shared();
    fdr_supervise::record(&args.command, &options, &library, args.quiet)
}
