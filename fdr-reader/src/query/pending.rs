//! The async calls that had not ended, each with the time at which that was last known.

use std::time::{SystemTime, UNIX_EPOCH};

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use crate::model::{Fate, PendingCall, Recording};
use crate::open::Contents;

/// Those of the latest log of each recording, oldest first.
pub(crate) fn latest(contents: &Contents) -> Vec<PendingCall> {
    listed(contents, |recording, copied| copied == recording.pending_at)
}

/// Those of all logs. One may be here several times, and may have ended later.
pub(crate) fn of_all_logs(contents: &Contents) -> Vec<PendingCall> {
    listed(contents, |_, _| true)
}

fn listed(
    contents: &Contents,
    is_wanted: impl Fn(&Recording, Option<Nanos>) -> bool,
) -> Vec<PendingCall> {
    let mut last_events = FxHashMap::<_, Nanos>::default();
    for thread in contents.threads() {
        let last = last_events.entry(thread.process()).or_default();
        *last = thread.end.max(*last);
    }
    let mut all = Vec::new();
    for (index, recording) in contents.recordings().iter().enumerate() {
        let now = now_if_running(contents, index);
        for &(call, copied) in
            recording.pending.iter().filter(|(_, copied)| is_wanted(recording, *copied))
        {
            let call = PendingCall { recording: index, ..call };
            let last_event = last_events.get(&call.process()).copied().unwrap_or_default();
            let end = recording.end_after((call.pid, call.program), call.start);
            let ended = end.filter(|end| end.fate != Fate::Running).map(|end| end.time);
            let otherwise = || end.map_or(last_event, |end| end.time.max(last_event));
            let seen = ended.into_iter().chain(copied.or(now)).min().unwrap_or_else(otherwise);
            let seen = seen.max(call.waiting_since.unwrap_or(call.start));
            let seen = contents.options.until.map_or(seen, |until| seen.min(until));
            if call.start <= seen && passes_filters(contents, &call) {
                all.push(PendingCall { seen, ..call });
            }
        }
    }
    all.sort_by_key(|call| (call.start, call.recording, call.id, call.seen));
    all.dedup_by_key(|call| (call.recording, call.id, call.seen));
    all
}

fn now_if_running(contents: &Contents, recording: usize) -> Option<Nanos> {
    let index = &contents.index;
    let is_running =
        index.recordings.logs[recording].iter().any(|&log| index.files.logs[log].is_running);
    let now = Nanos::from(SystemTime::now().duration_since(UNIX_EPOCH).ok()?);
    is_running.then(|| Nanos(now.0.saturating_sub(contents.start)))
}

fn passes_filters(contents: &Contents, call: &PendingCall) -> bool {
    let options = &contents.options;
    if !options.threads.is_empty() {
        return thread_of(contents, call)
            .is_some_and(|thread| contents.threads()[thread].number == call.thread);
    }
    let program = contents.recordings()[call.recording].programs.get(&call.program);
    let name = program.and_then(|path| path.file_name()?.to_str()).unwrap_or_default();
    options.keeps_ids((0, ""), (call.pid, name))
}

/// The place of the thread that has polled a call last, or else of another of its process.
pub(crate) fn thread_of(contents: &Contents, call: &PendingCall) -> Option<usize> {
    let threads = contents.threads();
    let own = threads
        .binary_search_by_key(&(call.recording, call.thread), |one| (one.recording, one.number));
    own.ok().or_else(|| threads.iter().position(|thread| thread.process() == call.process()))
}
