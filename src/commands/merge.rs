//! `fdr merge`: many logs as one, or one log compressed.

use std::path::PathBuf;
use std::process::ExitCode;

use fdr_reader::Compression;

use crate::ui;
use crate::ui::input::{Functions, Logs, Scope};

/// Join logs into one, or compress a log
///
/// The result reads as its inputs do together. Functions of one build are one function, wherever it
/// ran. What several snapshots of one recording share is kept once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr merge host1.fdr host2.fdr -o fleet.fdr
  fdr merge snapshots/ -o slow.fdr
  fdr merge run.fdr --compress -o run.fdr")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// The log to write; it may be one of the inputs
    #[arg(short, long, value_name = "LOG")]
    output: PathBuf,
    /// Compress each buffer; every command reads the result as it is
    #[arg(long)]
    compress: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ui::output::refuse_terminal(Some(&args.output))?;
    let log = args.logs.open(&Functions::default(), &Scope::default())?;
    if log.is_running() {
        // Its processes would go on writing to a file without a name.
        args.logs.protect(Some(&args.output))?;
    }
    let compression = if args.compress { Compression::Zstd } else { Compression::None };
    ui::output::write_log(&args.output, |out| log.save(compression, out))?;
    ui::warn(log.caveats());
    Ok(ExitCode::SUCCESS)
}
