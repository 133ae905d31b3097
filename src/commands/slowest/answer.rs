//! The first lines of a slow call, which say where its time went.

use std::io::{self, Write};

use fdr_reader::text::{count, duration, printable};
use fdr_reader::{
    Cause, Ending, Explanation, FunctionIndex, Item, Line, Log, Meanwhile, Nanos, SlowCall, Time,
    Timing, WaitKind,
};
use serde_json::{Value, json};

use crate::ui::names::place;
use crate::ui::{self, waits};

/// The other threads that get a line.
const NAMED_THREADS: usize = 4;

fn cause_line(
    log: &Log,
    call: &SlowCall,
    explanation: &Explanation,
    lines: &[Line],
    cause: &Cause,
) -> Option<String> {
    let is_split = log.has_waits() || call.faults.is_some();
    let own = |time| ui::rough_if(call.timing != Timing::Precise, duration(time));
    let (whole, there) = (own(call.duration), ui::sum(log, duration(cause.time_there)));
    // Its own function is the first, and the heading has that.
    let mut place = place(log, cause.stack.get(1..).unwrap_or_default());
    let has_tail = |line: &Line| matches!(line.item, Item::Call { function, includes_tail_call: true, .. } if Some(&function) == cause.stack.last());
    if let Some(place) = &mut place
        && lines.iter().any(has_tail)
    {
        *place += ", or in its caller after it";
    }
    if !is_split {
        return Some(format!("{there} of its {whole} were in {}", place?));
    }
    let state = match cause.kind {
        None => "running",
        Some(WaitKind::Blocked) if explanation.awaits.is_some() => {
            "blocked in a poll, which holds up its thread"
        }
        Some(WaitKind::Blocked) => "blocked",
        Some(WaitKind::Preempted) => "preempted, while others had its core",
        Some(_) if call.faults.is_some() => "blocked or preempted",
        Some(_) => "running or waiting; the log does not say which",
    };
    let has_all_polls = explanation.awaits.as_ref().is_none_or(|awaits| awaits.is_whole);
    let is_known = explanation.split.is_known() || cause.kind == Some(WaitKind::Unknown);
    let bound = if is_known && has_all_polls { "" } else { "at least " };
    let time = own(cause.time);
    let place = match place {
        Some(place) if there == time => format!(", in {place}"),
        Some(place) => format!(", {there} of that in {place}"),
        None => String::new(),
    };
    let part = if time == whole { "all".into() } else { format!("{bound}{time}") };
    Some(format!("{part} of its {whole} were {state}{place}"))
}

fn meanwhile_line(log: &Log, other: &Meanwhile) -> String {
    let thread = &log.threads()[other.thread];
    let states = [
        ("running", other.split.weigh(Time::Cpu, other.time_there)),
        ("blocked", other.split.of(WaitKind::Blocked)),
        ("preempted", other.split.of(WaitKind::Preempted)),
    ];
    let mostly = states.iter().find(|(_, time)| time.0 > other.time_there.0 / 2);
    let mostly = mostly.map_or(String::new(), |(state, _)| format!(", mostly {state}"));
    let place = place(log, &other.stack).unwrap_or_default();
    format!(
        "thread {} \"{}\" spent {} in {place}{mostly}",
        thread.tid,
        thread.name,
        ui::sum(log, duration(other.time_there))
    )
}

pub fn print(
    log: &Log,
    call: &SlowCall,
    explanation: &Explanation,
    lines: &[Line],
    out: &mut dyn Write,
) -> io::Result<()> {
    for line in explanation
        .causes
        .iter()
        .filter_map(|cause| cause_line(log, call, explanation, lines, cause))
    {
        writeln!(out, "   {}", printable(&line))?;
    }
    if let Some(faults) = call.faults {
        let all = count(u64::from(faults.minor) + u64::from(faults.major), "page fault");
        writeln!(out, "   it had {all}, {} of them from disk", faults.major)?;
    }
    let Some(wait) = explanation.wait else { return Ok(()) };
    let length = Nanos(wait.end.0 - wait.start.0);
    // One that has slept throughout has not ended the wait, though it may be why the wait never ends.
    let has_slept = |other: &&Meanwhile| {
        other.split.of(WaitKind::Blocked) >= length && call.ending != Ending::Open
    };
    let (asleep, awake): (Vec<_>, Vec<_>) = explanation.meanwhile.iter().partition(has_slept);
    if awake.is_empty() {
        return Ok(());
    }
    writeln!(out, "   during its longest wait, of {}:", duration(length))?;
    for other in awake.iter().take(NAMED_THREADS) {
        writeln!(out, "     {}", printable(&meanwhile_line(log, other)))?;
    }
    if let more @ 1.. = awake.len().saturating_sub(NAMED_THREADS) + asleep.len() {
        writeln!(out, "     --format json has {}", count(more as u64, "more thread"))?;
    }
    Ok(())
}

pub fn fields(log: &Log, call: &SlowCall, explanation: &Explanation) -> Value {
    let labels =
        |stack: &[FunctionIndex]| Value::from_iter(stack.iter().map(|&one| log.label(one)));
    let causes = explanation.causes.iter().map(|cause| {
        json!({
            "kind": cause.kind.map_or("running", WaitKind::name),
            "time_ns": cause.time.0,
            "stack": labels(&cause.stack),
            "stack_ns": cause.time_there.0,
        })
    });
    let meanwhile = explanation.meanwhile.iter().map(|other| {
        let figures = json!({ "stack": labels(&other.stack), "stack_ns": other.time_there.0 });
        let figures = ui::joined(figures, waits::fields(log, Some(other.split)));
        ui::joined(ui::thread_fields(&log.threads()[other.thread]), figures)
    });
    json!({
        "minor_faults": call.faults.map(|faults| faults.minor),
        "major_faults": call.faults.map(|faults| faults.major),
        "causes": Value::from_iter(causes),
        "meanwhile": Value::from_iter(meanwhile),
    })
}
