//! The JSON fields that several subcommands have. Their names are part of the API.

use fdr_reader::{Caveat, FunctionIndex, Log, Thread};
use serde_json::{Value, json};

/// The fields that every JSON result starts with.
pub fn summary(log: &Log, more: &[Caveat]) -> Value {
    let missing = log.missing();
    let span = log.span();
    let caveats: Vec<_> = log.caveats().iter().chain(more).map(|one| &one.message).collect();
    json!({
        "events": log.events(),
        "lost_events": missing.lost_events,
        "overwritten_events": missing.overwritten_events,
        "filtered_events": missing.filtered_events,
        "has_times": log.has_times(),
        "resolution_ns": log.resolution().map(|tick| tick.0),
        "start_ns": span.as_ref().map(|span| span.start().0),
        "end_ns": span.as_ref().map(|span| span.end().0),
        "caveats": caveats,
    })
}

/// The fields of `first` followed by those of `second`.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

/// The fields that name a function.
pub fn function_fields(log: &Log, function: FunctionIndex) -> Value {
    json!({ "name": log.function(function).name(), "label": log.label(function) })
}

/// The fields that say where a function starts in its source file.
pub fn location_fields(log: &Log, function: FunctionIndex) -> Value {
    let location = log.locations().get(function);
    json!({ "file": location.map(|at| &*at.file), "line": location.map(|at| at.line) })
}

/// The fields that name a thread.
pub fn thread_fields(thread: &Thread) -> Value {
    json!({
        "host": &*thread.host,
        "program": thread.program_name(),
        "pid": thread.pid,
        "tid": thread.tid,
        "thread": thread.name,
    })
}
