//! One call: its frame, why it took its time, and its function's source.

use std::fs;

use fdr_reader::text::printable;
use fdr_reader::{FunctionIndex, Log, SlowCall, WaitKind, view};
use serde_json::{Value, json};

use super::names::Names;
use super::opened::Opened;
use crate::error::{Error, Result};
use crate::query::Query;

/// Words where a call's time went.
pub type Explain = fn(&Log, &SlowCall) -> fdr_reader::Result<String>;

/// The lines of source before and after a function's first.
const BEFORE: usize = 2;
const AFTER: usize = 12;
const LARGEST_SOURCE: u64 = 64 << 20;

pub fn call(Opened { log, .. }: &Opened, query: &Query) -> Result<Value> {
    let (spot, mut names) = (query.spot(log)?, Names::default());
    names.number(spot.function);
    let frame = view::detail(log, spot)?.map(|detail| {
        let stack = detail.stack.iter().map(|(function, values)| {
            json!([names.number(*function), values.as_deref().map(printable)])
        });
        let known = |kind| detail.split.known(kind).map(|time| time.0);
        json!({
            "stack": Value::from_iter(stack),
            "start": detail.slice.start.0,
            "self": detail.slice.self_time.0,
            "blocked": known(WaitKind::Blocked),
            "preempted": known(WaitKind::Preempted),
            "marks": detail.marks,
            "task": detail.poll.map(|poll| poll.task),
            "root": detail.poll.map(|poll| poll.root),
        })
    });
    Ok(names.add_to(log, json!({ "frame": frame })))
}

pub fn why(Opened { log, .. }: &Opened, query: &Query, explain: Explain) -> Result<Value> {
    let call = view::slow_call(log, query.spot(log)?, query.optional("task")?)?;
    let root = call.as_ref().and_then(SlowCall::as_async).map(|own| own.root);
    Ok(json!({ "text": call.map(|call| explain(log, &call)).transpose()?, "root": root }))
}

/// As in `/src/main.c:12`.
pub fn place(log: &Log, function: FunctionIndex) -> Option<String> {
    let location = log.locations().get(function)?;
    Some(format!("{}:{}", printable(&location.file), location.line))
}

/// The request names a function and never a path.
pub fn source(Opened { log, .. }: &Opened, query: &Query) -> Result<Value> {
    let function = query.function(log)?;
    let absent = || {
        Error::Absent(
            "No source line is known: the program has no debug information for it.".into(),
        )
    };
    let location = log.locations().get(function).ok_or_else(absent)?;
    let is_readable = fs::metadata(&*location.file)
        .is_ok_and(|file| file.is_file() && (1..=LARGEST_SOURCE).contains(&file.len()));
    let bytes =
        if is_readable { fs::read(&*location.file).unwrap_or_default() } else { Vec::new() };
    let text = String::from_utf8_lossy(&bytes);
    let skipped = (location.line as usize).saturating_sub(BEFORE + 1);
    let lines = (1..).zip(text.lines()).skip(skipped).take(BEFORE + 1 + AFTER);
    let lines = lines
        .map(|(number, line): (u32, _)| json!([number, printable(&line.replace('\t', "    "))]));
    Ok(
        json!({ "place": place(log, function), "line": location.line, "lines": Value::from_iter(lines) }),
    )
}
