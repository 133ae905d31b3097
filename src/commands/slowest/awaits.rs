//! The lines of a slow async call that say what it waited in, and which other tasks bear on that.

use std::io::{self, Write};

use fdr_reader::text::{count, duration, printable};
use fdr_reader::{AwaitPlace, Awaits, FunctionIndex, Log, Related, SlowCall};
use serde_json::{Value, json};

use crate::ui;
use crate::ui::names::{self, place};

/// The places and the spawned calls that get a line.
const NAMED: usize = 4;

fn place_line(log: &Log, call: &SlowCall, awaits: &Awaits, one: &AwaitPlace) -> String {
    let bound = if awaits.is_whole { "" } else { "at least " };
    let time = ui::sum(log, duration(one.time));
    let whole = ui::single(log, call.timing, duration(call.duration));
    // Its own function is the first, and the heading has that.
    let place = place(log, one.stack.get(1..).unwrap_or_default());
    let place = place.map_or("outside its recorded callees".into(), |place| format!("in {place}"));
    let calls =
        if one.calls > 1 { format!(", over {}", count(one.calls, "call")) } else { String::new() };
    let bound = if awaits.may_be_held_open { "perhaps " } else { bound };
    format!("it waited {bound}{time} of its {whole} {place}{calls}")
}

/// As in `refresh (task 7), which took 5 ms, most of that in fetch`.
fn related_text(log: &Log, Related { call, stack, .. }: &Related) -> String {
    let rough = |time| ui::rough_if(log.function(call.function).is_coarse(), duration(time));
    let length = rough(call.duration());
    let mut text = format!("{} (task {}), which ", names::short(log, call.function), call.root);
    text += &match call.ended {
        Some(task) if task.busy.0 > call.duration().0 / 2 => {
            format!("took {length}, {} of that in polls", rough(task.busy))
        }
        Some(_) => format!("took {length}"),
        None => format!("is pending after {length}"),
    };
    if let Some(place) = place(log, stack.get(1..).unwrap_or_default()) {
        text += &format!(", mostly in {place}");
    }
    text
}

pub fn print(log: &Log, call: &SlowCall, awaits: &Awaits, out: &mut dyn Write) -> io::Result<()> {
    let mut lines: Vec<_> =
        awaits.places.iter().take(NAMED).map(|one| place_line(log, call, awaits, one)).collect();
    for spawned in awaits.spawned.iter().take(NAMED) {
        lines.push(format!("it spawned {}", related_text(log, spawned)));
    }
    for other in &awaits.ended_with_wait {
        lines.push(format!("its longest wait ended together with {}", related_text(log, other)));
    }
    for line in lines {
        writeln!(out, "   {}", printable(&line))?;
    }
    Ok(())
}

pub fn fields(log: &Log, awaits: &Awaits) -> Value {
    let labels =
        |stack: &[FunctionIndex]| Value::from_iter(stack.iter().map(|&one| log.label(one)));
    let related = |Related { call, stack, .. }: &Related| {
        json!({
            "task": call.id,
            "root_task": call.root,
            "start_ns": call.start.0,
            "duration_ns": call.duration().0,
            "pending": call.ended.is_none(),
            "stack": labels(stack),
        })
    };
    let places = awaits.places.iter().map(
        |one| json!({ "stack": labels(&one.stack), "time_ns": one.time.0, "calls": one.calls }),
    );
    let gaps = awaits.gaps.iter().map(|gap| json!({ "stack": labels(&gap.stack), "start_ns": gap.start.0, "duration_ns": gap.duration.0 }));
    json!({
        "exact": awaits.is_whole && !awaits.may_be_held_open,
        "places": Value::from_iter(places),
        "gaps": Value::from_iter(gaps),
        "spawned": Value::from_iter(awaits.spawned.iter().map(related)),
        "ended_with_wait": Value::from_iter(awaits.ended_with_wait.iter().map(related)),
    })
}
