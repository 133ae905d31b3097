//! Prints single calls as an indented tree, or as fields.

use std::io::{self, Write};

use fdr_reader::text::{self, count, duration, number, time};
use fdr_reader::{Argument, Ending, FunctionIndex, Item, Line, Log, Nanos, Thread};
use serde_json::{Value, json};

use super::cells::indent;
use super::fields::{function_fields, joined};
use super::table;

/// The fields of [`fields`] that CSV has.
pub const COLUMNS: &str = "depth,kind,name,start_ns,duration_ns,self_ns,ending,inferred,calls,arguments,task,type,text,hex";

/// The lines that stay at each end of a long descent, such as a deep recursion.
const DESCENT_ENDS: usize = 30;
/// The most rows that sum up the shorter calls under one call.
const OMITTED_ROWS: usize = 2;
/// The bytes of an event that a table shows.
const EVENT_BYTES: usize = 120;

/// Names a thread for a heading.
pub fn heading(thread: &Thread) -> String {
    let (name, program) = (&thread.name, thread.program_name());
    let text = format!("thread {} \"{name}\" of process {} ({program})", thread.tid, thread.pid);
    text::printable(&text).into()
}

/// Prints the lines, with the middle of each long descent left out.
pub fn print(log: &Log, lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Vec::new();
    let omitted = |line: &Line| matches!(line.item, Item::Omitted { .. });
    for stretch in
        lines.chunk_by(|a, b| omitted(a) == omitted(b) && (!omitted(a) || a.depth == b.depth))
    {
        if omitted(&stretch[0]) && stretch.len() > OMITTED_ROWS {
            let (named, rest) = stretch.split_at(OMITTED_ROWS - 1);
            rows.extend(named.iter().map(|line| row(log, line)));
            let sum = duration(Nanos(rest.iter().map(|line| line.duration.0).sum()));
            let note = format!(
                "{}[shorter calls of {} more functions]",
                indent(rest[0].depth),
                rest.len()
            );
            rows.push([String::new(), sum, String::new(), note]);
        } else {
            add_rows(log, stretch, &mut rows);
        }
    }
    table::aligned(out, ["start", "duration", "self", "call"], rows)
}

fn add_rows(log: &Log, lines: &[Line], rows: &mut Vec<[String; 4]>) {
    for descent in lines.chunk_by(|a, b| b.depth == a.depth + 1) {
        let hidden = descent.len().saturating_sub(2 * DESCENT_ENDS + 1);
        let (front, rest) = descent.split_at(if hidden > 0 { DESCENT_ENDS } else { 0 });
        rows.extend(front.iter().map(|line| row(log, line)));
        if hidden > 0 {
            let frames = count(hidden as u64, "frame");
            let note = format!("{}... {frames}; --format json has them", indent(rest[0].depth));
            rows.push([String::new(), String::new(), String::new(), note]);
        }
        rows.extend(rest[hidden..].iter().map(|line| row(log, line)));
    }
}

fn row(log: &Log, line: &Line) -> [String; 4] {
    let (mut length, mut own) = (duration(line.duration), String::new());
    let what = match &line.item {
        Item::Call {
            function,
            self_time,
            ending,
            is_inferred,
            is_resumed,
            arguments,
            poll,
            ..
        } => {
            if *is_inferred || ending.is_some_and(|ending| !ending.is_exact()) {
                length.insert_str(0, ">=");
            }
            own = duration(*self_time);
            let values: Vec<_> = named(log, *function, arguments)
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            let values =
                if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) };
            let polled = poll.map(|poll| {
                format!("poll of task {} on thread {}", poll.task, log.threads()[line.thread].tid)
            });
            let ended = ending.map_or(Some("suspended"), remark);
            let marks = [
                polled.as_deref(),
                is_inferred.then_some("inferred"),
                is_resumed.then_some("resumed"),
                ended,
            ];
            let marks: String = marks.iter().flatten().map(|mark| format!(" [{mark}]")).collect();
            format!("{}{values}{marks}", log.label(*function))
        }
        Item::Event { kind, bytes, .. } => {
            length.clear();
            let kind = kind.map_or(String::new(), |kind| format!(" of type {kind}"));
            format!("* event{kind}: {}", payload(bytes))
        }
        Item::Omitted { function, calls, .. } => {
            format!("{} [{} shorter]", log.label(*function), number(*calls))
        }
        _ => String::new(),
    };
    [line.start.map_or(String::new(), time), length, own, indent(line.depth) + &what]
}

/// How a call ended, unless it did so in the usual way.
pub fn remark(ending: Ending) -> Option<&'static str> {
    match ending {
        Ending::Returned | Ending::TailCall => None,
        Ending::SwitchedOff => Some("switched off"),
        other => Some(other.name()),
    }
}

/// An event's bytes as quoted text if they are text, or else in hexadecimal.
fn payload(bytes: &[u8]) -> String {
    let more = if bytes.len() > EVENT_BYTES {
        format!("... ({} bytes)", bytes.len())
    } else {
        String::new()
    };
    let is_text = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    match str::from_utf8(bytes)
        .ok()
        .map(|text| text.strip_suffix('\0').unwrap_or(text))
        .filter(is_text)
    {
        Some(text) if !text.is_empty() || bytes.is_empty() => {
            format!("\"{}\"{more}", &text[..text.floor_char_boundary(EVENT_BYTES)])
        }
        _ => format!("0x{}{more}", text::hex(&bytes[..bytes.len().min(EVENT_BYTES)])),
    }
}

fn named<'a>(
    log: &'a Log,
    function: FunctionIndex,
    arguments: &'a [Argument],
) -> impl Iterator<Item = (String, Argument)> {
    let mut names = log.function(function).arguments();
    (1..).zip(arguments).map(move |(place, value)| {
        (names.next().map_or_else(|| format!("arg{place}"), String::from), *value)
    })
}

/// A line as JSON.
pub fn fields(log: &Log, line: &Line) -> Value {
    let tid = log.threads()[line.thread].tid;
    let start = line.start.map(|start| start.0);
    let place = json!({ "depth": line.depth, "tid": tid, "start_ns": start, "duration_ns": line.duration.0 });
    let what = match &line.item {
        Item::Call {
            function,
            self_time,
            ending,
            is_inferred,
            is_resumed,
            arguments,
            poll,
            ..
        } => {
            let values = named(log, *function, arguments).map(|(name, value)| match value {
                Argument::Signed(value) => (name, json!(value)),
                Argument::Bool(value) => (name, json!(value)),
                Argument::Char(value) => (name, json!(value)),
                other => (name, json!(other.encoded().1)),
            });
            let figures = json!({
                "kind": "call",
                "self_ns": self_time.0,
                "ending": ending.map_or("suspended", Ending::name),
                "inferred": is_inferred,
                "resumed": is_resumed,
                "arguments": (!arguments.is_empty()).then(|| Value::from_iter(values)),
                "task": poll.map(|poll| poll.task),
            });
            joined(function_fields(log, *function), figures)
        }
        Item::Event { kind, bytes, .. } => {
            json!({ "kind": "event", "type": kind, "text": str::from_utf8(bytes).ok(), "hex": text::hex(bytes) })
        }
        Item::Omitted { function, calls, .. } => {
            joined(function_fields(log, *function), json!({ "kind": "omitted", "calls": calls }))
        }
        _ => Value::Null,
    };
    joined(what, place)
}

/// The most lines that one thread or one call gets.
pub const MAX_CALLS: usize = 100_000;

/// Parses the value of `--calls`.
pub fn calls_limit(text: &str) -> Result<usize, String> {
    let limit = text.parse().ok().filter(|limit| *limit <= MAX_CALLS);
    limit.ok_or(format!("write a number up to {MAX_CALLS}; `fdr convert` gives every call"))
}
