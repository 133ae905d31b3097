//! `fdr record`: runs a program with libfdr preloaded, and looks after its log.

mod child;
mod flags;
mod witness;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fdr_core::names::demangle;
use fdr_writer::__internal::Supervisor;
use fdr_writer::__internal::sys::warn;

use self::child::Child;
use crate::libs::Libs;

/// Run a program and record its function calls
///
/// The program's input, output and exit status are left alone. Options in FDR_OPTIONS apply too, and
/// the flags override them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr record -- ./app --port 80                keep the latest calls in run.fdr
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
    let waits_for_forks = Supervisor::check(&options)?;
    let library = Libs::unpack()?.shared();
    let mut child = match Child::prepare(&args.command, &library, waits_for_forks) {
        Ok(child) => child,
        Err(unrunnable) => return Ok(unrunnable.report()),
    };

    let created = Supervisor::create(&options, child.pid(), child.program());
    let mut supervisor = created
        .inspect_err(|error| warn(format_args!("{error}; the program runs unrecorded")))
        .ok();
    let started = child.start(supervisor.as_ref().and_then(Supervisor::live_path));
    if let Some(supervisor) = &mut supervisor {
        // Without the thread, recorded threads save a stream themselves and triggers wait for the end.
        supervisor.serve().unwrap_or_else(warn);
    }
    let status = child.wait()?;

    if let Some(mut supervisor) = supervisor {
        let is_gone_now = |supervisor: &Supervisor| {
            (!waits_for_forks || child.has_no_orphans()) && supervisor.tree_is_gone()
        };
        let mut is_gone = is_gone_now(&supervisor);
        while waits_for_forks && !is_gone && child.pause(Duration::from_millis(5)) {
            is_gone = is_gone_now(&supervisor);
        }
        if is_gone {
            supervisor.finish(demangle).unwrap_or_else(warn);
        } else {
            supervisor.rest();
        }
        if started {
            summarize(&supervisor, &child, is_gone, args.quiet);
        }
        if !is_gone {
            child::detach(|| finish_later(supervisor));
        }
    }
    Ok(child::end_like(status))
}

/// Serves what is left of the tree, such as a daemon, and closes the log after it.
fn finish_later(mut supervisor: Supervisor) {
    // Nobody listens any more, and the log is readable whatever fails here.
    let _ = supervisor.serve();
    let mut nap = Duration::from_millis(2);
    while !supervisor.tree_is_gone() {
        std::thread::sleep(nap);
        nap = (nap + nap / 8).min(Duration::from_millis(100));
    }
    let _ = supervisor.finish(demangle);
}

fn summarize(supervisor: &Supervisor, child: &Child, is_gone: bool, quiet: bool) {
    let Some(summary) = supervisor.summary() else { return };
    let (lost, skipped) = (summary.totals.lost_events.get(), summary.totals.skipped_triggers.get());
    if summary.functions == 0 && is_gone {
        warn(format_args!("nothing was recorded: {}", child.why_unrecorded()));
    } else if let Some(log) = summary.path.filter(|log| !quiet && log.exists()) {
        let here = std::env::current_dir().unwrap_or_default();
        let log = log.strip_prefix(here).unwrap_or(&log).display();
        if is_gone {
            warn(format_args!("{} calls recorded; `fdr report {log}` shows them", summary.calls));
        } else {
            warn(format_args!(
                "the program has left processes that record on; `fdr wait {log}` waits for them"
            ));
        }
    }
    if lost > 0 {
        warn(format_args!("{lost} events could not be recorded; counts are not affected"));
    }
    if skipped > 0 {
        warn(format_args!("{skipped} triggers got no snapshot"));
    }
}
