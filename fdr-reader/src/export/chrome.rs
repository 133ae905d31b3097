//! Chrome's Trace Event JSON, an event to a line.

use std::fmt;
use std::io::Write;

use fdr_core::Nanos;
use serde_json::json;

use super::depth_limit::DepthLimit;
use super::timeline::{self, json};
use crate::error::Result;
use crate::log::Log;
use crate::model::Caveat;
use crate::query::walk::Step;

/// Writes a timeline for `chrome://tracing`, speedscope and Perfetto.
///
/// It holds what [`perfetto`](super::perfetto()) holds, in several times the bytes.
pub fn chrome(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let identities = timeline::identities(log);
    let places: Vec<_> =
        identities.iter().map(|one| format!(r#""pid":{},"tid":{}"#, one.pid, one.tid)).collect();
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut separator = "\n";
    for (identity, place) in identities.iter().zip(&places) {
        let process = identity.opens_process.then_some(("process_name", &identity.process_name));
        for (key, name) in process.into_iter().chain([("thread_name", &identity.name)]) {
            let args = json(json!({ "name": name }));
            write!(out, r#"{separator}{{"ph":"M",{place},"name":"{key}","args":{args}}}"#)?;
            separator = ",\n";
        }
    }
    let mut names: Vec<Option<String>> = vec![None; log.functions().len()];
    let (mut ending, mut tasks, mut folding) = (None, 0u64, DepthLimit::default());
    log.walk(|thread, step| {
        if folding.hides(&step) {
            return Ok(());
        }
        let mut write = |phase: char, time: Nanos, rest: fmt::Arguments<'_>| {
            let (place, micros, nanos) = (&places[thread.index], time.0 / 1000, time.0 % 1000);
            write!(out, ",\n{{\"ph\":\"{phase}\",{place},\"ts\":{micros}.{nanos:03}{rest}}}")
        };
        match step {
            Step::Push { frame, time, .. } => {
                let function = frame.function();
                let name = names[function.get()].get_or_insert_with(|| json(log.label(function)));
                let notes = timeline::json_object(timeline::notes(log, frame));
                if notes.is_empty() {
                    write('B', time, format_args!(r#","name":{name}"#))?;
                } else {
                    write('B', time, format_args!(r#","name":{name},"args":{}"#, json(notes)))?;
                }
            }
            Step::Call(call) => ending = timeline::odd_ending(&call),
            Step::Pop { slice, .. } => {
                let mut notes = serde_json::Map::new();
                if let Some(how) = ending.take() {
                    notes.insert("fdr_ending".into(), how.into());
                }
                if let Some(slices) = folding.take_note() {
                    notes.insert(DepthLimit::NOTE.into(), slices.into());
                }
                if notes.is_empty() {
                    write('E', slice.end, format_args!(""))?;
                } else {
                    write('E', slice.end, format_args!(r#","args":{}"#, json(notes)))?;
                }
            }
            Step::Event(event) => {
                let name = json(timeline::event_name(&event));
                let args = json(json!({ "data": timeline::event_text(&event) }));
                write('i', event.time, format_args!(r#","s":"t","name":{name},"args":{args}"#))?;
            }
            Step::Task(task) => {
                // A task's own number may come again after an exec.
                tasks += 1;
                let name = json(log.label(task.function));
                let key = format!(r#","cat":"task","id":"{tasks:#x}","name":{name}"#);
                let args = json(json!({
                    "fdr_task": task.id,
                    "busy_ns": task.busy.0,
                    "polls": task.polls,
                    "outcome": timeline::outcome_name(task.outcome),
                }));
                write('b', task.start, format_args!(r#"{key},"args":{args}"#))?;
                write('e', task.end, format_args!("{key}"))?;
            }
        }
        Ok(())
    })?;
    let own = Vec::from_iter(folding.caveat());
    let caveats: Vec<_> = log.caveats().iter().chain(&own).map(|caveat| &*caveat.message).collect();
    writeln!(out, "\n],\"otherData\":{}}}", json(json!({ "caveats": caveats })))?;
    Ok(own)
}
