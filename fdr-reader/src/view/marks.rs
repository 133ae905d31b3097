//! What a timeline draws beside calls: waits, the times that a log lacks, and how many functions were off.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use crate::log::Log;
use crate::model::{Recording, Thread, WaitKind};

/// A wait, or the short ones in a stretch of time.
#[derive(Clone, Debug)]
pub struct DrawnWait {
    /// When.
    pub times: Range<u64>,
    /// The kind that has most of it.
    pub kind: WaitKind,
    /// How much that has.
    pub length: u64,
}

/// A thread's waits in `times`, at most two for each `resolution`.
pub fn waits(
    log: &Log,
    thread: &Thread,
    times: &RangeInclusive<u64>,
    resolution: u64,
) -> Vec<DrawnWait> {
    if !log.recordings()[thread.recording].has_waits() {
        return Vec::new();
    }
    let schedule = &log.contents.schedules[thread.index];
    let last = log.contents.index.threads.sequences_of(thread).end - 1;
    let windows_end =
        log.recordings()[thread.recording].windows.last().map_or(u64::MAX, |window| window.end().0);
    let life = thread.start.0..log.contents.index.threads.sequences[last].end.min(windows_end);
    let end = life.end.min(*times.end());
    let (mut drawn, mut now) = (Vec::new(), life.start.max(*times.start()));
    while now < end
        && let Some(wait) = schedule.during(&(now..end)).first()
    {
        let start = wait.start.0.max(life.start);
        let times = match wait.end.0.min(life.end) {
            own if own.saturating_sub(start) >= resolution => start..own,
            _ => start.max(now)..start.max(now).saturating_add(resolution).min(life.end),
        };
        let split = schedule.split(times.clone());
        let kinds = [WaitKind::Unknown, WaitKind::Preempted, WaitKind::Blocked];
        let kind = kinds.into_iter().max_by_key(|&kind| split.of(kind)).unwrap_or(wait.kind);
        now = times.end.max(now + 1);
        drawn.push(DrawnWait { times, kind, length: split.of(kind).0 });
    }
    drawn
}

/// Why a log has no calls of a thread for some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    /// The ring has wrapped.
    Overwritten,
    /// They could not be recorded, or the file is damaged.
    Lost,
    /// The snapshot or the dump is of another time.
    Outside,
    /// A coarse clock stood still, so they are all at its start.
    Late,
}

/// The times before `end` for which the log lacks a thread's calls. Later ones cover earlier ones.
pub fn gaps(log: &Log, thread: &Thread, end: u64) -> Vec<(Range<u64>, GapKind)> {
    let (threads, recording) = (&log.contents.index.threads, &log.recordings()[thread.recording]);
    let began =
        recording.start_time.duration_since(log.start_time()).unwrap_or_default().as_nanos() as u64;
    let (mut gaps, mut now) = (Vec::new(), began);
    for (place, sequence) in threads.sequences[threads.sequences_of(thread)].iter().enumerate() {
        let missing = recording.missing;
        let is_overwritten =
            missing.overwritten_events > 0 && (place == 0 || missing.lost_events == 0);
        if sequence.follows_gap {
            gaps.push((
                now..sequence.start,
                if is_overwritten { GapKind::Overwritten } else { GapKind::Lost },
            ));
        }
        now = sequence.end;
    }
    now = began;
    for window in &recording.windows {
        gaps.push((now..window.start().0, GapKind::Outside));
        now = now.max(window.end().0);
    }
    if !recording.windows.is_empty() {
        gaps.push((now..end, GapKind::Outside));
    }
    for stop in recording.coarse_clock.iter().flat_map(|clock| &clock.stops) {
        gaps.insert(0, (stop.start.0..stop.end.0, GapKind::Late));
    }
    gaps.retain(|(times, _)| !times.is_empty());
    gaps
}

/// How many functions were off in some process, from each time on.
pub fn off_counts(log: &Log, recording: &Recording) -> Vec<(u64, usize)> {
    let from_start = log.off_functions(recording).into_iter().filter(|off| off.switch.is_none());
    let mut off = BTreeSet::from_iter(from_start.map(|off| off.function));
    let mut switched = BTreeSet::new();
    for switch in &recording.switches {
        // One whose first switch turns it on was off before.
        off.extend(
            switch.functions.iter().filter(|&&function| switched.insert(function) && switch.on),
        );
    }
    let mut counts = vec![(0, off.len())];
    for switch in &recording.switches {
        for function in &switch.functions {
            if switch.on {
                off.remove(function);
            } else {
                off.insert(*function);
            }
        }
        counts.push((switch.time.0, off.len()));
    }
    counts
}
