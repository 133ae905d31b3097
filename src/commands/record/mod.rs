//! `fdr record` and `fdr attach`: record a program that they start, or one that is running.

mod flags;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use fdr_core::Nanos;
use fdr_supervise::Attaching;

use crate::libs::{self, Libs};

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
    recording: Recording,
    /// Record a process that is running, as `fdr attach` does
    #[arg(short, long, conflicts_with = "command")]
    pid: Option<u32>,
    /// With --pid, leave after this long
    #[arg(long = "for", value_name = "TIME", requires = "pid", conflicts_with = "command")]
    duration: Option<Nanos>,
    /// The program and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Record a process that is running, and leave it as it was
///
/// It records until Ctrl-C, the time of --for, or the program's end. The program needs no rebuild: its sleds
/// are used if it has any, and --patch otherwise.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr attach 4711 --for 10s                    keep the latest calls in run.fdr
  fdr attach 4711 --patch='libssl*'            record a library too
  fdr attach $(pidof server) --budget 2% --slow 'handle>25ms' --snapshots slow")]
pub struct AttachArgs {
    #[command(flatten)]
    recording: Recording,
    /// Leave after this long, such as 10s
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Nanos>,
    /// The id of the process
    pid: u32,
}

#[derive(clap::Args)]
struct Recording {
    #[command(flatten)]
    flags: flags::Flags,
    /// Say nothing unless something goes wrong
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(Args { recording, pid, duration, command }: Args) -> Result<ExitCode> {
    if let Some(pid) = pid {
        return attach(AttachArgs { recording, duration, pid });
    }
    let options = recording.flags.with_environment()?;
    let library = Libs::unpack()?.shared();
    fdr_supervise::record(&command, &options, &library, recording.quiet)
}

pub fn attach(AttachArgs { recording, duration, pid }: AttachArgs) -> Result<ExitCode> {
    fdr_supervise::attach(&Attaching {
        pid,
        options: &recording.flags.with_environment()?,
        duration: duration.map(Into::into),
        library: libs::SHARED,
        quiet: recording.quiet,
    })
}
