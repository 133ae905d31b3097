//! What the command tells the user beside its result.

use std::io::Write;

use fdr_reader::{Caveat, Log, text};

/// Tells the user on stderr what a result leaves out.
pub fn warn<'a>(caveats: impl IntoIterator<Item = &'a Caveat>) {
    for caveat in caveats {
        say(&caveat.message);
    }
}

/// Prints a line on stderr, which may be a closed pipe.
pub fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "fdr: {}", text::printable(message));
}

/// Why a result has no calls to show, and what to do about it.
pub fn why_empty(log: &Log) -> &'static str {
    let functions = log.functions();
    if functions.is_empty() {
        "the log names no instrumented function; record with --patch, build the program with `fdr cc` or `fdr cargo`, \
         or mark functions with #[instrument]"
    } else if functions.iter().any(|function| function.calls() > 0) {
        "none is in the window and passes the filters; `fdr info` shows the threads and times"
    } else if functions.iter().all(|function| function.unpatched().is_some()) {
        "the recorder left every function alone; `fdr info` says why"
    } else if functions.iter().all(|function| !function.is_exact()) {
        "tracing was off or kept nothing; \
         see --only, --skip and --paused of `fdr record`, or XRay's thresholds"
    } else {
        "no instrumented function ran; `fdr coverage` lists them"
    }
}
