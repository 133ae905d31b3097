//! A log's row in the list of a directory.

use std::time::Duration;

use fdr_reader::text::{date, printable};
use fdr_reader::{Log, Result, Trigger, TriggerCause};
use serde_json::{Value, json};

use super::overview::{crash, worst_trigger};

/// Crashes and panics come first, and then the longer call.
pub type Badness = (bool, u64);

pub fn list_row(name: &str, log: Result<Log>) -> (Badness, Value) {
    let log = match log {
        Ok(log) => log,
        Err(error) => return ((false, 0), json!({ "name": name, "cause": error.to_string() })),
    };
    let trigger = worst_trigger(&log).map(|(_, trigger)| trigger);
    let signal = crash(&log).and_then(|(_, end)| end.fate.signal());
    let has_length =
        |trigger: &&Trigger| matches!(trigger.cause, TriggerCause::Slow | TriggerCause::Hang);
    let length =
        trigger.filter(has_length).map(|trigger| trigger.end.0.saturating_sub(trigger.start.0));
    let is_fatal =
        signal.is_some() || trigger.is_some_and(|trigger| trigger.cause == TriggerCause::Panic);
    let moment = trigger
        .map(|trigger| trigger.end)
        .or(log.span().map(|span| *span.end()))
        .unwrap_or_default();
    let row = json!({
        "name": name,
        "cause": signal.as_deref().or(trigger.map(|trigger| trigger.cause.name())).unwrap_or_default(),
        "function": trigger.and_then(|trigger| trigger.function).map(|function| printable(log.label(function))),
        "duration": length,
        "date": log.start_time().checked_add(Duration::from_nanos(moment.0)).map(date),
    });
    ((is_fatal, length.unwrap_or(0)), row)
}
