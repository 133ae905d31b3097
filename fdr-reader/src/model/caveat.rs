//! What a view does not show, in words for the user.

use std::fmt;

use fdr_core::header::Mode;

use crate::Log;
use crate::text::{count, duration, time};

/// A reason why a view may differ from what the program did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caveat {
    /// What it is about.
    pub kind: CaveatKind,
    /// One sentence. It may quote the traced program, so a terminal needs it
    /// [made printable](crate::text::printable).
    pub message: String,
}

/// What a [`Caveat`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CaveatKind {
    /// Bytes of the file were skipped.
    Damaged,
    /// The file ends too soon.
    Cut,
    /// Its program is running or was killed.
    Live,
    /// The recorder left a message.
    Notice,
    /// Events, counts or snapshots could not be recorded.
    Lost,
    /// The ring has wrapped.
    Overwritten,
    /// Short calls were taken back, functions were off, or the reader's filters leave something out.
    Filtered,
    /// The log stands for a part of the run.
    Window,
    /// The log has counts only.
    NoTimes,
    /// A binary is gone or has changed, so source lines are missing.
    Symbols,
    /// The recorder left some functions' code alone.
    Unpatched,
}

impl Caveat {
    pub(crate) fn new(kind: CaveatKind, message: impl Into<String>) -> Self {
        Caveat { kind, message: message.into() }
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The caveats that follow from a log's totals, windows and filters.
pub(crate) fn describe(log: &Log) -> Vec<Caveat> {
    use CaveatKind::*;
    let (mut caveats, missing, recordings) = (Vec::new(), log.missing(), log.recordings());
    let mut say = |kind, message: String| caveats.push(Caveat { kind, message });
    let covered = log.span().map_or("no event".into(), |span| {
        let length = fdr_core::Nanos(span.end().0 - span.start().0);
        format!("{} (from {} to {})", duration(length), time(*span.start()), time(*span.end()))
    });
    if recordings.iter().any(|recording| recording.mode == Mode::Count) {
        say(NoTimes, "--mode count recorded no times; --mode ring or stream does".into());
    }
    if missing.overwritten_events > 0 {
        let lost = count(missing.overwritten_events, "earlier event");
        let cure = "record with --mode stream or a larger --size for the whole run";
        let scope = format!("times cover {covered}{}", latest_start(log));
        say(Overwritten, format!("the ring overwrote {lost}: {scope}, counts cover all; {cure}"));
    }
    if recordings.iter().any(|recording| !recording.windows.is_empty()) {
        let windows: usize = recordings.iter().map(|recording| recording.windows.len()).sum();
        let scope =
            if windows > 1 { format!("{windows} windows within {covered}") } else { covered };
        let counts = "counts run from the start or the last clearing";
        let mut starts = log.files.parts.iter().map(|part| part.header.window_start.get());
        let what = if starts.all(|start| start == 0) {
            "this log holds the run until it was saved"
        } else {
            "this is a snapshot or a round"
        };
        say(Window, format!("{what}: times cover {scope}; {counts}"));
    }
    if missing.lost_events > 0 {
        say(Lost, format!("{} could not be recorded", count(missing.lost_events, "event")));
    }
    if missing.uncounted_calls > 0 {
        let calls = count(missing.uncounted_calls, "call");
        say(Lost, format!("{calls} reached no counter, so all counts are lower bounds"));
    }
    if recordings.iter().any(|one| !one.has_counters && !one.slots.is_empty()) {
        let source = "each is the greater of its records and any counter that is left";
        say(Lost, format!("counters may be missing, so counts are lower bounds: {source}"));
    }
    if missing.skipped_triggers > 0 {
        say(Lost, format!("{} got no snapshot", count(missing.skipped_triggers, "trigger")));
    }
    let gaps = log.threads().iter().filter(|thread| thread.sequences.len() > 1).count();
    if gaps > 0 && gaps_are_unexplained(log) {
        say(Lost, format!("records are missing inside {}", count(gaps as u64, "thread")));
    }
    if missing.filtered_events > 0 {
        let limit = recordings.iter().map(|recording| recording.min_duration).max();
        let (events, limit) = (count(missing.filtered_events, "event"), limit.unwrap_or_default());
        let effect =
            "they are counted, their time goes to their callers, and percentiles omit them";
        say(
            Filtered,
            format!("{events} of calls under {} were filtered; {effect}", duration(limit)),
        );
    }
    let unpatched = log.functions().iter().filter(|function| function.unpatched.is_some()).count();
    if unpatched > 0 {
        let functions = count(unpatched as u64, "function");
        let effect = "such calls are not counted, and their time goes to the callers";
        say(
            Unpatched,
            format!("the recorder left {functions} alone: {effect}; `fdr info` says why"),
        );
    }
    let off = log.functions().iter().filter(|one| !one.exact && one.unpatched.is_none()).count();
    if off > 0 && recordings.iter().all(|recording| recording.counted && recording.has_counters) {
        let functions = count(off as u64, "function");
        let cause = format!("tracing was off at some time for {functions}, or had not yet begun");
        let effect = "such counts are lower bounds, and the time goes to the callers";
        say(Filtered, format!("{cause}: {effect}"));
    }
    if recordings
        .iter()
        .any(|recording| !recording.has_all_switches && recording.mode != Mode::Count)
    {
        let effect = "one call of a function that was off at some time may stand for several";
        say(Lost, format!("functions were switched more often than the log could note: {effect}"));
    }
    let options = &log.options;
    if options.narrows_records() {
        let kept = format!(
            "{} on {}",
            count(log.events(), "event"),
            count(log.threads().len() as u64, "thread")
        );
        say(Filtered, format!("the filters keep {kept}; `calls` still counts the whole run"));
    }
    for glob in &options.functions {
        if !log.functions().iter().any(|function| glob.matches(function.name())) {
            say(Filtered, format!("no function matches `{glob}`; `fdr coverage` lists them all"));
        }
    }
    caveats
}

/// A busy thread loses its history sooner than a quiet one, whose old records widen the span.
fn latest_start(log: &Log) -> String {
    let Some(span) = log.span() else { return String::new() };
    let broken = log.threads().iter().filter(|thread| !thread.is_whole);
    let whole_from =
        broken.map(|thread| log.threads.sequences[thread.sequences.end - 1].start).max();
    let late = span.start().0 + (span.end().0 - span.start().0) / 10;
    let note = |start| format!(" with gaps before {}", time(fdr_core::Nanos(start)));
    whole_from.filter(|&start| start > late).map_or(String::new(), note)
}

/// Whether nothing else that is reported explains a gap in a thread's buffers.
fn gaps_are_unexplained(log: &Log) -> bool {
    let explained = |one: &crate::Recording| {
        !one.has_all_ends || one.missing.overwritten_events > 0 || !one.windows.is_empty()
    };
    !log.recordings().iter().any(explained)
}
