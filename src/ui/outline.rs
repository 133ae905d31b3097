//! Prints single calls as an indented tree, or as fields.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use fdr_reader::text::{self, count, duration, number, time};
use fdr_reader::{Ending, Gap, Item, Line, Log, Nanos, Thread, Timing};
use serde_json::{Value, json};

use super::cells::{bounded, indent, single, sum};
use super::fields::{function_fields, joined, location_fields};
use super::table::{self, Name};
use super::{names, values, waits};

/// The fields of [`fields`] that CSV has.
pub const COLUMNS: &str = "depth,kind,name,start_ns,duration_ns,self_ns,ending,inferred,\
    calls,arguments,task,type,text,hex,blocked_ns,preempted_ns,remembered,timing";

/// The lines that stay at each end of a long descent, such as a deep recursion.
const DESCENT_ENDS: usize = 30;
/// The most rows that sum up the shorter calls under one call.
const OMITTED_ROWS: usize = 2;
/// The bytes of an event that a table shows.
const EVENT_BYTES: usize = 120;

/// Names a thread for a heading.
pub fn heading(thread: &Thread) -> String {
    let Thread { name, pid, tid, .. } = thread;
    heading_by_ids((*tid, name), (*pid, thread.program_name()))
}

/// The same, given the id and the name of a thread and those of its process.
pub fn heading_by_ids((tid, name): (u32, &str), (pid, program): (u32, &str)) -> String {
    text::printable(&format!("thread {tid} \"{name}\" of process {pid} ({program})")).into()
}

/// Prints the lines, with the middle of each long descent left out.
pub fn print(log: &Log, lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
    print_with_gaps(log, lines, &[], out)
}

/// The same for the polls of an async call, with a row for each of the `gaps` between them.
pub fn print_with_gaps(
    log: &Log,
    lines: &[Line],
    gaps: &[Gap],
    out: &mut dyn Write,
) -> io::Result<()> {
    let unexplained = unexplained(log, lines);
    let (mut rows, mut rest) = (Vec::new(), lines);
    for gap in gaps {
        let is_later =
            |line: &Line| line.depth == 0 && line.start.is_some_and(|start| start > gap.start);
        let (earlier, later) = rest.split_at(rest.iter().position(is_later).unwrap_or(rest.len()));
        rows.extend(rows_of(log, earlier, &unexplained));
        rows.push(gap_row(log, gap));
        rest = later;
    }
    rows.extend(rows_of(log, rest, &unexplained));
    table::named(out, log, ["start", "duration", "self", "blocked", "preempted", "call"], rows)
}

fn gap_row(log: &Log, gap: &Gap) -> Row {
    let cells = [
        time(gap.start),
        sum(log, duration(gap.duration)),
        String::new(),
        String::new(),
        String::new(),
        String::new(),
    ];
    (cells, Name { margin: "... waits in ".into(), function: gap.stack.last().copied() })
}

fn rows_of(log: &Log, lines: &[Line], unexplained: &[&Line]) -> Vec<Row> {
    let row =
        |line: &Line| row(log, line, unexplained.iter().any(|&other| std::ptr::eq(line, other)));
    let mut rows = Vec::new();
    let omitted = |line: &Line| matches!(line.item, Item::Omitted { .. });
    let belong_together =
        |a: &Line, b: &Line| omitted(a) == omitted(b) && (!omitted(a) || a.depth == b.depth);
    for stretch in lines.chunk_by(belong_together) {
        if omitted(&stretch[0]) && stretch.len() > OMITTED_ROWS {
            let (named, rest) = stretch.split_at(OMITTED_ROWS - 1);
            rows.extend(named.iter().map(&row));
            let length = sum(log, duration(Nanos(rest.iter().map(|line| line.duration.0).sum())));
            let margin = indent(rest[0].depth);
            let note = format!("{margin}[shorter calls of {} more functions]", rest.len());
            rows.push(note_row(length, note));
        } else {
            add_rows(stretch, &row, &mut rows);
        }
    }
    rows
}

/// The lines at which any function that the budget has off may matter: the innermost open call, and calls with
/// much of the outline's time to themselves.
fn unexplained<'a>(log: &Log, lines: &'a [Line]) -> Vec<&'a Line> {
    const PART: u64 = 4;
    let whole = lines
        .iter()
        .filter(|line| line.depth == 0)
        .map(|line| line.duration.0)
        .fold(1, u64::saturating_add);
    let is_open = |line: &&Line| matches!(line.item, Item::Call { ending: Some(Ending::Open), .. });
    let has_much = |line: &&Line| matches!(line.item, Item::Call { self_time, .. } if self_time.0 > whole / PART);
    let candidates = lines.iter().filter(has_much).chain(lines.iter().rfind(is_open));
    candidates
        .filter(|line| log.had_functions_off(&log.threads()[line.thread], span(line)))
        .collect()
}

/// When a line's call was on the stack.
fn span(line: &Line) -> RangeInclusive<Nanos> {
    let start = line.start.unwrap_or_default();
    start..=Nanos(start.0.saturating_add(line.duration.0))
}

type Row = ([String; 6], Name);

fn note_row(length: String, note: String) -> Row {
    ([String::new(), length, String::new(), String::new(), String::new(), note], Name::default())
}

fn add_rows(lines: &[Line], row: &impl Fn(&Line) -> Row, rows: &mut Vec<Row>) {
    for descent in lines.chunk_by(|a, b| b.depth == a.depth + 1) {
        let hidden = descent.len().saturating_sub(2 * DESCENT_ENDS + 1);
        let (front, rest) = descent.split_at(if hidden > 0 { DESCENT_ENDS } else { 0 });
        rows.extend(front.iter().map(row));
        if hidden > 0 {
            let frames = count(hidden as u64, "frame");
            let note = format!("{}... {frames}; --format json has them", indent(rest[0].depth));
            rows.push(note_row(String::new(), note));
        }
        rows.extend(rest[hidden..].iter().map(row));
    }
}

fn row(log: &Log, line: &Line, is_unexplained: bool) -> Row {
    let mut length = duration(line.duration);
    let mut own = String::new();
    let mut name = Name { margin: indent(line.depth), function: None };
    let what = match &line.item {
        Item::Call {
            function,
            self_time,
            ending,
            is_inferred,
            is_resumed,
            is_remembered,
            values,
            result,
            includes_tail_call,
            has_callee_with_tail,
            poll,
            ..
        } => {
            name.function = Some(*function);
            length = bounded(
                length,
                *includes_tail_call,
                *is_inferred || ending.is_some_and(|ending| !ending.is_exact()),
            );
            own = bounded(
                duration(*self_time),
                *includes_tail_call,
                *is_remembered || *has_callee_with_tail,
            );
            length = single(log, line.timing, length);
            own = sum(log, own);
            let mut text = values::text(log, *function, values, result.as_ref());
            // The polls inside another belong to its task.
            if let Some(poll) = poll.filter(|poll| poll.task == poll.root || line.depth == 0) {
                let tid = log.threads()[line.thread].tid;
                text += &format!(" [poll of task {} on thread {tid}]", poll.root);
            }
            if *is_inferred {
                text += " [inferred]";
            }
            if line.timing == Timing::Late {
                text += " [late tick]";
            }
            if *is_resumed {
                text += " [resumed]";
            }
            if let Some(how) = ending.map_or(Some("suspended"), remark) {
                text += &format!(" [{how}]");
            }
            if *includes_tail_call {
                text += " [with its tail call]";
            }
            text += &match names::hiding_mark(log, *function, span(line)) {
                mark if mark.is_empty() && is_unexplained => " [may hide calls]".into(),
                mark => mark,
            };
            if let Some(at) = log.locations().get(*function) {
                text +=
                    &format!("  {}:{}", at.file.rsplit('/').next().unwrap_or_default(), at.line);
            }
            text
        }
        Item::Event { kind, bytes, .. } => {
            length.clear();
            let kind = kind.map_or(String::new(), |kind| format!(" of type {kind}"));
            format!("* event{kind}: {}", payload(bytes))
        }
        Item::Omitted { function, calls, .. } => {
            name.function = Some(*function);
            length = sum(log, length);
            format!(" [{} shorter]", number(*calls))
        }
        _ => String::new(),
    };
    let [blocked, preempted] = waits::cells(log, line.split);
    ([line.start.map_or(String::new(), time), length, own, blocked, preempted, what], name)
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
    match as_text(bytes) {
        Some(text) => format!("\"{}\"{more}", &text[..text.floor_char_boundary(EVENT_BYTES)]),
        None => format!("0x{}{more}", text::hex(&bytes[..bytes.len().min(EVENT_BYTES)])),
    }
}

/// The bytes as text without the zero that ends a C string, unless they are not text or only that zero.
fn as_text(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?;
    let text = text.strip_suffix('\0').unwrap_or(text);
    let has_control = text.contains(|c: char| c.is_control() && !c.is_whitespace());
    (!has_control && bytes != b"\0").then_some(text)
}

/// A line as JSON.
pub fn fields(log: &Log, line: &Line) -> Value {
    let position = json!({
        "depth": line.depth,
        "tid": log.threads()[line.thread].tid,
        "start_ns": line.start.map(|start| start.0),
        "duration_ns": line.duration.0,
        "timing": line.timing.name(),
    });
    let what = match &line.item {
        Item::Call {
            function,
            self_time,
            ending,
            is_inferred,
            is_resumed,
            is_remembered,
            values,
            result,
            includes_tail_call,
            poll,
            ..
        } => {
            let figures = json!({
                "kind": "call",
                "self_ns": self_time.0,
                "ending": ending.map_or("suspended", Ending::name),
                "inferred": is_inferred,
                "resumed": is_resumed,
                "remembered": is_remembered,
                "includes_tail_call": includes_tail_call,
            "may_hide": names::hidden_field(log, *function, span(line)),
            "arguments": values::object(log, *function, values),
            "return": result.as_ref().map(values::json),
            "raw_registers": values.iter().any(|value| matches!(value, fdr_reader::Value::Register(_))),
                "task": poll.map(|poll| poll.task),
            "root_task": poll.map(|poll| poll.root),
            });
            let named = joined(function_fields(log, *function), location_fields(log, *function));
            joined(joined(named, figures), waits::fields(log, line.split))
        }
        Item::Event { kind, bytes, .. } => json!({
            "kind": "event",
            "type": kind,
            "text": str::from_utf8(bytes).ok(),
            "hex": text::hex(bytes),
        }),
        Item::Omitted { function, calls, .. } => {
            joined(function_fields(log, *function), json!({ "kind": "omitted", "calls": calls }))
        }
        _ => Value::Null,
    };
    joined(what, position)
}

/// The most lines that one thread or one call gets.
pub const MAX_CALLS: usize = 100_000;

/// Parses the value of `--calls`.
pub fn calls_limit(text: &str) -> Result<usize, String> {
    let limit = text.parse().ok().filter(|limit| *limit <= MAX_CALLS);
    limit.ok_or(format!("write a number up to {MAX_CALLS}; `fdr convert` gives every call"))
}
