//! What the page needs of a log before it draws: the threads, the marks, and where to look first.

use fdr_reader::text::{count, printable};
use fdr_reader::view::{self, Bar, GapKind, Part};
use fdr_reader::{
    Caveat, CaveatKind, Fate, Log, ProcessEnd, Result, SlowCall, Thread, Trigger, TriggerCause,
};
use serde_json::{Value, json};

use super::figures::spot;
use super::names::Names;
use super::opened::Opened;

/// The calls that are shown of a program's last moment.
const LAST_CALLS: usize = 40;

/// With its thread, if that is in the log.
pub fn worst_trigger(log: &Log) -> Option<(Option<&Thread>, &Trigger)> {
    let all = log
        .recordings()
        .iter()
        .enumerate()
        .flat_map(|(index, one)| one.triggers.iter().map(move |own| (index, own)));
    let (recording, trigger) = all.max_by_key(|(_, one)| {
        (one.cause == TriggerCause::Panic, one.end.0.saturating_sub(one.start.0))
    })?;
    Some((thread_of(log, recording, trigger), trigger))
}

fn thread_of<'a>(log: &'a Log, recording: usize, trigger: &Trigger) -> Option<&'a Thread> {
    log.threads()
        .iter()
        .find(|thread| (thread.recording, thread.number) == (recording, trigger.thread))
}

/// Of the processes that a signal has killed, the thread with the last event.
pub fn crash(log: &Log) -> Option<(&Thread, ProcessEnd)> {
    let ends = log
        .threads()
        .iter()
        .filter_map(|thread| Some((thread, log.recordings()[thread.recording].end_of(thread)?)));
    let killed =
        ends.filter(|(thread, end)| !thread.has_ended && matches!(end.fate, Fate::Killed(_)));
    killed.max_by_key(|(thread, _)| thread.end)
}

/// The slowest call of the function that has fired the worst trigger.
pub fn opening_call(log: &Log) -> Result<Option<SlowCall>> {
    let Some((_, trigger)) = worst_trigger(log) else { return Ok(None) };
    if trigger.function.is_none()
        || !matches!(trigger.cause, TriggerCause::Slow | TriggerCause::Hang)
    {
        return Ok(None);
    }
    // The call has begun by then, and a log may be long before it.
    let clocks = log.recordings().iter().filter_map(|one| one.coarse_clock.as_ref());
    let lag = clocks
        .map(|clock| clock.resolution.0.saturating_add(clock.longest_stop.0))
        .max()
        .unwrap_or(0);
    let part = Part {
        times: Some(trigger.start.0.saturating_sub(lag)..=u64::MAX),
        threads: None,
        function: trigger.function,
    };
    Ok(view::slowest(log, &part, 1)?.pop())
}

/// The thread to look at last, the moment, and what happened then.
fn last_moment(log: &Log) -> Option<(&Thread, u64, String)> {
    if let Some((thread, end)) = crash(log) {
        return Some((
            thread,
            thread.end.0,
            format!("The last moment before {}", end.fate.signal()?),
        ));
    }
    if let Some((Some(thread), trigger)) = worst_trigger(log) {
        return Some((
            thread,
            trigger.end.0,
            format!("The moment of the {} trigger", trigger.cause.name()),
        ));
    }
    let was_cut_off = !log.is_running() && log.recordings().iter().any(|one| one.is_live);
    let thread = log.threads().iter().max_by_key(|thread| thread.end)?;
    was_cut_off.then(|| {
        (thread, thread.end.0, "The last moment of a program that did not close its log".into())
    })
}

fn opening(Opened { log, zoom, .. }: &Opened, names: &mut Names) -> Result<Value> {
    if let Some(call) = opening_call(log)? {
        let times = [call.stamped.start.0, call.start.0 + call.duration.0];
        return Ok(
            json!({ "reason": "The slowest call that fired a trigger", "times": times, "call": spot(&call, names) }),
        );
    }
    let Some((thread, moment, reason)) = last_moment(log) else { return Ok(Value::Null) };
    let mut length = 1000_u64;
    let draw = |length| {
        zoom.draw(log, thread, &(moment.saturating_sub(length)..=moment), length / 1000, false)
    };
    let mut rows = draw(length)?;
    while length < moment.saturating_sub(thread.start.0)
        && rows.size() < rows.bars.len() + LAST_CALLS
    {
        length = length.saturating_mul(4);
        rows = draw(length)?;
    }
    let latest = || {
        rows.bars
            .iter()
            .rev()
            .filter_map(|row| row.last())
            .filter(|bar| bar.end >= moment && bar.calls == 1)
    };
    // The last event may be an exit, and the program was then in the caller.
    let open = latest().find(|bar| bar.marks & Bar::OPEN != 0).or_else(|| latest().next());
    let call = open.map(|bar| json!({ "thread": thread.index, "function": names.number(bar.function), "start": bar.start, "end": bar.end }));
    Ok(
        json!({ "reason": reason, "times": [moment.saturating_sub(length).max(thread.start.0), moment], "call": call }),
    )
}

fn thread_json(opened: &Opened, thread: &Thread, end: u64) -> Value {
    let log = &opened.log;
    let gaps = view::gaps(log, thread, end).into_iter().map(|(times, kind)| {
        let kind = match kind {
            GapKind::Overwritten => "overwritten",
            GapKind::Lost => "lost",
            GapKind::Outside => "outside",
            GapKind::Late => "late",
        };
        json!({ "start": times.start, "end": times.end, "kind": kind })
    });
    let process_end =
        if thread.has_ended { None } else { log.recordings()[thread.recording].end_of(thread) };
    let killed = process_end
        .and_then(|end| Some(json!({ "time": end.time.0, "signal": end.fate.signal()? })));
    let label =
        format!("{} {} \u{b7} {} {}", thread.name, thread.tid, thread.program_name(), thread.pid);
    json!({
        "label": printable(&label),
        "depth": opened.zoom.depth(log, thread),
        "recording": thread.recording,
        "gaps": Value::from_iter(gaps),
        "killed": killed,
    })
}

/// A caveat as it holds on the page, whose figures are those of the records alone.
fn notice(log: &Log, caveat: &Caveat) -> String {
    if caveat.kind != CaveatKind::Overwritten {
        return printable(&caveat.message).into();
    }
    format!(
        "the ring overwrote {}: only the column `counted` covers the whole run; record with --mode stream or a larger --size for more calls",
        count(log.missing().overwritten_events, "earlier event")
    )
}

pub fn overview(opened: &Opened) -> Result<Value> {
    let (log, mut names) = (&opened.log, Names::default());
    let times = opened.zoom.times.as_ref().map(|times| [*times.start(), *times.end()]);
    let mut triggers = Vec::new();
    for (index, recording) in log.recordings().iter().enumerate() {
        for trigger in &recording.triggers {
            let thread = thread_of(log, index, trigger).map(|thread| thread.index);
            triggers.push(
                json!({ "time": trigger.end.0, "thread": thread, "cause": trigger.cause.name() }),
            );
        }
    }
    let end = times.map_or(0, |[_, end]| end);
    let answer = json!({
        "title": printable(&opened.title),
        "times": times,
        "events": log.events(),
        "isRunning": log.is_running(),
        "hasWaits": log.has_waits(),
        "resolution": log.resolution().map(|tick| tick.0),
        "notices": Value::from_iter(log.caveats().iter().map(|caveat| notice(log, caveat))),
        "threads": Value::from_iter(log.threads().iter().map(|thread| thread_json(opened, thread, end))),
        "off": Value::from_iter(log.recordings().iter().map(|recording| json!(view::off_counts(log, recording)))),
        "triggers": triggers,
        "opening": opening(opened, &mut names)?,
    });
    Ok(names.add_to(log, answer))
}
