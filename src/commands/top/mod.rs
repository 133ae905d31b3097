//! `fdr top`: what a running program is doing now.

mod ending;
mod sample;
mod screen;
mod target;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use fdr_reader::{Glob, Nanos};

use crate::ui::input::DEFAULT_LOG;
use crate::ui::{self, table};
use ending::Ending;
use sample::{Column, HEADINGS, Sampler};
use target::Target;

/// Show the busiest functions of a running program, and keep that up to date
#[derive(clap::Args)]
#[command(after_help = "\
Keys: the arrows sort and scroll, / filters, s saves a snapshot, q quits.
A process that is not recording is attached to, with a budget of 2%, until fdr top ends.

Examples:
  fdr top
  fdr top 4711
  fdr top 4711 --sort calls | head")]
pub struct Args {
    /// The log, or the id of a process; write ./123 for a file of that name
    #[arg(value_name = "LOG|PID", default_value = DEFAULT_LOG)]
    log_or_pid: PathBuf,
    /// The time between two samples
    #[arg(long, value_name = "TIME", default_value = "1s")]
    every: Nanos,
    /// The column to sort by
    #[arg(long, value_enum, default_value_t)]
    sort: Column,
    /// Only functions that match
    #[arg(long, value_name = "GLOB")]
    function: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let every = Duration::from(args.every);
    ensure!(every >= Duration::from_millis(100), "--every takes 100ms or more");
    let ending = Ending::catch()?;
    let target = Target::find(&args.log_or_pid)?;
    let glob = args.function.as_deref().map(Glob::new);
    let mut sampler = Sampler::new(target.path.clone(), every, glob, ending)?;
    if io::stdout().is_terminal() {
        screen::run(&target, sampler, args.sort)?;
        return Ok(ExitCode::SUCCESS);
    }
    let sample = sampler.next()?;
    drop(target);
    ui::output::write(None, |out| {
        writeln!(out, "{}", sample.heading)?;
        Ok(table::aligned(out, HEADINGS, sample.sorted(args.sort).map(|row| row.cells.clone()))?)
    })?;
    Ok(ExitCode::SUCCESS)
}
