//! The bars, waits and events of some threads, no finer than the pixels that show them.

use std::ops::RangeInclusive;

use fdr_reader::text::printable;
use fdr_reader::view::{self, Bar, Rows};
use fdr_reader::{Log, Thread};
use serde_json::{Value, json};

use super::names::Names;
use super::opened::Opened;
use crate::error::{Error, Result};
use crate::query::Query;

const MOST_PIXELS: u64 = 16_384;

/// Six numbers for each bar. Times count from the end of the one before, which keeps them short.
fn packed(row: &[Bar], names: &mut Names) -> Value {
    let (mut numbers, mut now) = (Vec::with_capacity(6 * row.len()), 0);
    for bar in row {
        let gap = bar.start.wrapping_sub(now).cast_signed();
        let rest = [
            bar.end - bar.start,
            names.number(bar.function) as u64,
            bar.calls.into(),
            bar.task.into(),
            bar.marks.into(),
        ];
        numbers.push(Value::from(gap));
        numbers.extend(rest.map(Value::from));
        now = bar.end;
    }
    Value::Array(numbers)
}

pub fn lane(
    log: &Log,
    thread: &Thread,
    times: &RangeInclusive<u64>,
    rows: &Rows,
    names: &mut Names,
) -> Value {
    let waits = view::waits(log, thread, times, rows.resolution.max(1));
    let waits = waits
        .iter()
        .map(|wait| json!([wait.times.start, wait.times.end, wait.kind.name(), wait.length]));
    let mut lane = json!({
        "thread": thread.index,
        "waits": Value::from_iter(waits),
        "notes": Value::from_iter(rows.notes.iter().map(|note| json!([note.time, note.count, printable(&note.text)]))),
        "isCut": rows.is_cut,
    });
    // `json!` would copy them.
    lane["rows"] = rows.bars.iter().map(|row| packed(row, names)).collect();
    lane
}

pub fn timeline(Opened { log, zoom, .. }: &Opened, query: &Query) -> Result<Value> {
    let times = query.times()?.ok_or(Error::Parameter("from"))?;
    let resolution =
        (times.end() - times.start()) / query.required::<u64>("pixels")?.clamp(1, MOST_PIXELS);
    let (mut lanes, mut names) = (Vec::new(), Names::default());
    for thread in query.threads(log)?.ok_or(Error::Parameter("threads"))? {
        let thread = &log.threads()[thread];
        lanes.push(lane(
            log,
            thread,
            &times,
            &zoom.draw(log, thread, &times, resolution, false)?,
            &mut names,
        ));
    }
    Ok(names.add_to(log, Value::from_iter([("lanes", lanes)])))
}
