//! Words the caveats that follow from a log's totals, windows and filters.

use fdr_core::Nanos;
use fdr_core::header::Mode;

use super::contents::Contents;
use crate::model::{Caveat, CaveatKind, Recording, Thread, Wait, WaitKind};
use crate::text::{count, duration, share, time};

pub(super) fn describe(contents: &Contents) -> Vec<Caveat> {
    let mut caveats = Caveats { contents, all: Vec::new() };
    caveats.about_coarse_clocks();
    caveats.about_times();
    caveats.about_losses();
    caveats.about_untraced_calls();
    caveats.about_filters();
    caveats.all
}

/// Whether the time that it takes to wake a ticker is 5% or more of the usual run between many waits.
fn runs_briefly(waits: &[Wait]) -> bool {
    const MANY: usize = 100;
    const BRIEF: u64 = 2_000_000;

    let blocked = Vec::from_iter(waits.iter().filter(|wait| wait.kind == WaitKind::Blocked));
    let runs = blocked.windows(2).map(|pair| pair[1].start.0.saturating_sub(pair[0].end.0));
    blocked.len() >= MANY && runs.sum::<u64>() / (blocked.len() as u64) < BRIEF
}

struct Caveats<'a> {
    contents: &'a Contents,
    all: Vec<Caveat>,
}

impl Caveats<'_> {
    fn say(&mut self, kind: CaveatKind, message: impl Into<String>) {
        self.all.push(Caveat::new(kind, message));
    }

    fn about_coarse_clocks(&mut self) {
        let clocks: Vec<_> = self.contents.coarse_clocks().collect();
        let Some(tick) = clocks.iter().map(|clock| clock.resolution).max() else { return };
        let message = format!(
            "the clock was coarse, with a resolution of {}: a call is right to within that, and sums are estimates; \
counts and order are exact, as are the durations of functions with a trigger",
            duration(tick)
        );
        self.say(CaveatKind::Coarse, message);

        if let late @ 1.. = clocks.iter().map(|clock| clock.late_ticks).fold(0, u64::saturating_add)
        {
            let longest = clocks.iter().map(|clock| clock.longest_stop).max().unwrap_or_default();
            let message = format!(
                "{} came late, and the clock stood still for up to {}: calls that began or ended then may be off by as much; \
`fdr info` says when",
                count(late, "tick"),
                duration(longest),
            );
            self.say(CaveatKind::Coarse, message);
        }
        let is_coarse = |thread: &&Thread| self.contents.coarse_clock_of(thread.index).is_some();
        let mut threads = self.contents.threads().iter().filter(is_coarse);
        if threads.any(|thread| runs_briefly(&self.contents.schedules[thread.index].waits)) {
            let message = "a thread ran only briefly between waits, and a tick may come some 100 us late: \
time, and blocked time, may have moved between a call that blocks and those around it; --clock auto tells";
            self.say(CaveatKind::Coarse, message);
        }
        if let Some(last) = clocks.iter().filter_map(|clock| clock.last_tick).min() {
            let message = format!(
                "the clock's last tick was at {}: calls with that time may be from any later one",
                time(last)
            );
            self.say(CaveatKind::Coarse, message);
        }
    }

    fn about_times(&mut self) {
        let contents = self.contents;
        let recordings = contents.recordings();
        if recordings.iter().any(|recording| recording.mode == Mode::Count) {
            let message = "--mode count recorded no times; --mode ring or stream does";
            self.say(CaveatKind::NoTimes, message);
        }
        let overwritten = contents.missing().overwritten_events;
        if contents.runs().is_some() {
            self.about_folding();
        } else if overwritten > 0 {
            let lost = count(overwritten, "earlier event");
            let mut scope = format!("times cover {}", covered(contents));
            if let Some(start) = late_start(contents) {
                scope += &format!(" with gaps before {}", time(start));
            }
            let cure = "record with --mode stream or a larger --size for the whole run";
            let message = format!("the ring overwrote {lost}: {scope}, counts cover all; {cure}");
            self.say(CaveatKind::Overwritten, message);
        }
        let windows: usize = recordings.iter().map(|recording| recording.windows.len()).sum();
        if windows > 0 {
            let mut scope = covered(contents);
            if windows > 1 {
                scope = format!("{windows} windows within {scope}");
            }
            let logs = &contents.index.files.logs;
            let what = if logs.iter().all(|log| log.header.window_start.get() == 0) {
                "this log holds the run until it was saved"
            } else {
                "this is a snapshot or a dump"
            };
            let counts = "counts run from the start or the last clearing";
            self.say(CaveatKind::Window, format!("{what}: times cover {scope}; {counts}"));
        }
    }

    fn about_folding(&mut self) {
        let contents = self.contents;
        let overwritten = contents.missing().overwritten_events;
        let message = format!(
            "the ring overwrote {}: single calls cover {}, counts, profiles and call trees cover all; \
             record with --mode stream or a larger --size for more calls",
            count(overwritten, "earlier event"),
            covered(contents),
        );
        self.say(CaveatKind::Overwritten, message);
        if contents.are_runs_thinned() {
            let message = "the whole run's call tree lacks calls that took no tick, so its counts are marked >=; \
that takes nothing from its times or the flat profile";
            self.say(CaveatKind::Coarse, message);
        }
        if let Some((missed, all)) = contents.unfolded_events() {
            let cure = if contents.recordings().iter().any(|one| one.is_live) {
                "the latest may not be folded yet, and `fdr snapshot` waits for them"
            } else {
                "record with a --budget or a larger --size"
            };
            let message = format!(
                "folding missed {} ({}), so the whole run's times are rough, and marked ~: \
                 a missed call's time goes to its caller, or is lacking; {cure}",
                count(missed, "event"),
                share(missed, all),
            );
            self.say(CaveatKind::Lost, message);
        }
    }

    fn about_losses(&mut self) {
        let contents = self.contents;
        let missing = contents.missing();
        if missing.lost_events > 0 {
            let events = count(missing.lost_events, "event");
            self.say(CaveatKind::Lost, format!("{events} could not be recorded"));
        }
        if missing.uncounted_calls > 0 {
            let calls = count(missing.uncounted_calls, "call");
            let message = format!("{calls} reached no counter, so all counts are lower bounds");
            self.say(CaveatKind::Lost, message);
        }
        let mut recordings = contents.recordings().iter().zip(&contents.index.recordings.contexts);
        if recordings.any(|(one, context)| !one.has_counters && !context.ids.is_empty()) {
            let message = "counters may be missing, so counts are lower bounds: \
                           each is the greater of its records and any counter that is left";
            self.say(CaveatKind::Lost, message);
        }
        if missing.skipped_triggers > 0 {
            let triggers = count(missing.skipped_triggers, "trigger");
            self.say(CaveatKind::Lost, format!("{triggers} got no snapshot"));
        }
        let threads = &contents.index.threads;
        let broken = threads.all.iter().filter(|one| threads.sequences_of(one).len() > 1).count();
        if broken > 0 && !contents.recordings().iter().any(explains_gaps) {
            let threads = count(broken as u64, "thread");
            self.say(CaveatKind::Lost, format!("records are missing inside {threads}"));
        }
    }

    fn about_untraced_calls(&mut self) {
        let recordings = self.contents.recordings();
        let functions = &self.contents.functions;
        let filtered = self.contents.missing().filtered_events;
        if filtered > 0 {
            let events = count(filtered, "event");
            let limit = recordings.iter().map(|recording| recording.min_duration).max();
            let limit = duration(limit.unwrap_or_default());
            let message = format!(
                "{events} of calls under {limit} were filtered; \
                 they are counted, their time goes to their callers, and percentiles omit them"
            );
            self.say(CaveatKind::Filtered, message);
        }
        let unpatched = functions.iter().filter(|function| function.unpatched.is_some()).count();
        if unpatched > 0 {
            let functions = count(unpatched as u64, "function");
            let message = format!(
                "the recorder left {functions} alone: such calls are not counted, \
                 and their time goes to the callers; `fdr info` says why"
            );
            self.say(CaveatKind::Unpatched, message);
        }
        let off = functions.iter().filter(|one| !one.exact && one.unpatched.is_none()).count();
        if off > 0 && recordings.iter().all(|one| one.has_all_counts && one.has_counters) {
            let functions = count(off as u64, "function");
            let message = format!(
                "tracing was off at some time for {functions}, or had not yet begun: \
                 such counts are lower bounds, and the time goes to the callers; `fdr info --off` lists those that are off"
            );
            self.say(CaveatKind::Filtered, message);
        }
        if recordings.iter().any(|one| !one.has_all_switches && one.mode != Mode::Count) {
            let message = "functions were switched more often than the log could note: \
                           one call of a function that was off at some time may stand for several";
            self.say(CaveatKind::Lost, message);
        }
    }

    fn about_filters(&mut self) {
        let contents = self.contents;
        if contents.options.narrows_records() {
            let events = count(contents.index.events(), "event");
            let threads = count(contents.threads().len() as u64, "thread");
            let message = format!(
                "the filters keep {events} on {threads}; `calls` still counts the whole run"
            );
            self.say(CaveatKind::Filtered, message);
        }
        if contents.options.hides_functions() {
            let message =
                "hidden functions are left out, and their time counts as that of their callers";
            self.say(CaveatKind::Filtered, message);
        }
        if contents.options.min_duration > Nanos(0) {
            let limit = duration(contents.options.min_duration);
            self.say(CaveatKind::Filtered, format!("calls and waits under {limit} are left out"));
        }
    }
}

/// The time that the records cover, in words.
fn covered(contents: &Contents) -> String {
    let Some(span) = contents.index.span() else { return "no event".into() };
    let (start, end) = span.into_inner();
    format!("{} (from {} to {})", duration(Nanos(end.0 - start.0)), time(start), time(end))
}

/// From when on all threads are whole, if that is well after the first record. A busy thread loses its
/// history sooner than a quiet one, whose old records widen the span.
fn late_start(contents: &Contents) -> Option<Nanos> {
    let (start, end) = contents.index.span()?.into_inner();
    let threads = &contents.index.threads;
    let broken = threads.all.iter().filter(|thread| !thread.is_whole);
    let last_sequences =
        broken.map(|thread| &threads.sequences[threads.sequences_of(thread).end - 1]);
    let whole_from = last_sequences.map(|sequence| sequence.start).max()?;
    (whole_from > start.0 + (end.0 - start.0) / 10).then_some(Nanos(whole_from))
}

/// Whether something else that is reported explains a gap in a thread's buffers.
fn explains_gaps(recording: &Recording) -> bool {
    !recording.has_all_ends
        || recording.missing.overwritten_events > 0
        || !recording.windows.is_empty()
}
