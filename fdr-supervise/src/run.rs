//! `fdr record` from start to end: runs a program with libfdr preloaded, and looks after its log.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fdr_writer::interface::system::warn;

use crate::launch::{Child, leaving, program};
use crate::supervisor::{Supervisor, configure};

/// When a program that runs on is told that it has nothing to record. A launcher has done its work by then.
const FIRST_LOOK: Duration = Duration::from_millis(700);

/// Records `command` with `library` preloaded, and ends as it does. The caller must have one thread.
pub fn record(
    command: &[OsString],
    options: &str,
    library: &Path,
    quiet: bool,
) -> Result<ExitCode> {
    let config = configure(options)?;
    let waits_for_forks = config.wait_forks;
    let mut child = match Child::prepare(command, library, waits_for_forks) {
        Ok(child) => child,
        Err(unrunnable) => return Ok(unrunnable.report().into()),
    };
    let mut supervisor = match Supervisor::create(config, child.pid(), child.program()) {
        Ok(supervisor) => supervisor,
        Err(error) => {
            warn(format_args!("{error}; the program runs unrecorded"));
            child.start(None);
            return Ok(leaving::end_like(child.wait()?));
        }
    };
    if !quiet && let Some(refusal) = supervisor.refusal() {
        warn(refusal);
    }
    let has_started = child.start(supervisor.live_path());
    // Without the thread, recorded threads save a stream themselves and triggers wait for the end.
    supervisor.serve().unwrap_or_else(warn);
    let status = match child.wait_for(FIRST_LOOK)? {
        Some(status) => status,
        None => {
            // With --patch, the program may still be at its analysis or have yet to load a library.
            let is_hopeless = || {
                supervisor.config.patch.is_empty() || program::cannot_be_patched(child.program())
            };
            if supervisor.has_no_functions() && is_hopeless() {
                warn(format_args!(
                    "nothing is recorded so far: {}",
                    why_unrecorded(&supervisor, &child)
                ));
            }
            child.wait()?
        }
    };

    let is_gone = if waits_for_forks {
        wait_for_forks(&child, &supervisor)
    } else {
        supervisor.tree_is_gone()
    };
    supervisor.rest();
    supervisor.collect(child.pid(), status);
    if is_gone {
        supervisor.finish().unwrap_or_else(warn);
    }
    if has_started {
        summarize(&supervisor, &child, is_gone, quiet);
    }
    if !is_gone {
        leaving::in_background(|| finish_later(supervisor));
    }
    Ok(leaving::end_like(status))
}

/// Says whether they have all ended, as they have unless a signal asks us to stop waiting.
fn wait_for_forks(child: &Child, supervisor: &Supervisor) -> bool {
    while !(child.has_no_orphans() && supervisor.tree_is_gone()) {
        if !child.pause(Duration::from_millis(5)) {
            return false;
        }
    }
    true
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
    let _ = supervisor.finish();
}

fn why_unrecorded(supervisor: &Supervisor, child: &Child) -> String {
    program::why_unrecorded(child.program(), &supervisor.config.patch)
}

fn summarize(supervisor: &Supervisor, child: &Child, is_gone: bool, quiet: bool) {
    let Some(summary) = supervisor.summary() else { return };
    if supervisor.has_no_functions() && is_gone {
        warn(format_args!("nothing was recorded: {}", why_unrecorded(supervisor, child)));
    } else if !quiet
        && is_gone
        && let Some(advice) = summary.advice()
    {
        warn(advice);
    } else if !quiet && let Some(log) = summary.shown_path() {
        let log = log.display();
        warn(format_args!(
            "the program has left processes that record on; `fdr wait {log}` waits for them"
        ));
    }
    summary.warn_of_losses();
}
