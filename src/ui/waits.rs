//! Waits and the ends of processes, as cells, words and fields.

use fdr_reader::text::{duration, time};
use fdr_reader::{Fate, Log, Nanos, ProcessEnd, Split, Time, WaitKind};
use serde_json::{Value, json};

use super::cells::{bounded, sum};

/// A part of a time, which is a lower bound unless the split is known.
fn cell(part: Nanos, split: Split) -> String {
    match (part, split.is_known()) {
        (Nanos(0), true) => "-".into(),
        (Nanos(0), false) => "?".into(),
        (_, true) => duration(part),
        (_, false) => format!(">={}", duration(part)),
    }
}

/// The cells for the times blocked and preempted. They are empty in a log without waits.
pub fn cells(log: &Log, split: Option<Split>) -> [String; 2] {
    if !log.has_waits() || log.time() != Time::Wall {
        return Default::default();
    }
    [WaitKind::Blocked, WaitKind::Preempted]
        .map(|kind| split.map_or(String::new(), |split| sum(log, cell(split.of(kind), split))))
}

/// A time that the log has weighed, which is a lower bound unless its split is known.
pub fn weighed(log: &Log, time: Nanos, split: Split) -> String {
    let is_bound = log.time() != Time::Wall && !split.is_known();
    sum(log, bounded(duration(time), false, is_bound))
}

/// Those of a function or a line. Where a log has no waits, even a time of nothing has none.
pub fn fields(log: &Log, split: Option<Split>) -> Value {
    known_fields(if log.has_waits() { split } else { None })
}

pub fn known_fields(split: Option<Split>) -> Value {
    let known = |kind| Some(split?.known(kind)?.0);
    json!({ "blocked_ns": known(WaitKind::Blocked), "preempted_ns": known(WaitKind::Preempted) })
}

/// What became of a process, to follow its name.
pub fn ending(end: &ProcessEnd) -> String {
    let what = match (end.fate, end.fate.signal()) {
        (_, Some(signal)) => format!("was killed by {signal}"),
        (Fate::Exited(status), _) => format!("exited with status {status}"),
        (Fate::Running, _) => "was still running".into(),
        (Fate::Replaced, _) => "called exec".into(),
        (Fate::Left, _) => "was left running".into(),
        _ => "ended".into(),
    };
    format!("{what} at {}", time(end.time))
}

pub fn ending_fields(end: &ProcessEnd) -> Value {
    let status = if let Fate::Exited(status) = end.fate { Some(status) } else { None };
    json!({ "pid": end.pid, "time_ns": end.time.0, "how": end.fate.name(), "status": status, "signal": end.fate.signal() })
}
