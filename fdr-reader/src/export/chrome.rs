//! Chrome's Trace Event JSON, an event to a line.

use std::fmt;
use std::io::{self, Write};

use fdr_core::Nanos;
use serde_json::json;

use super::depth_limit::DepthLimit;
use super::lanes::{self, Edge, Lanes};
use super::timeline::{self, Identity, json};
use crate::error::Result;
use crate::log::Log;
use crate::model::{Caveat, Thread};
use crate::query::walk::Step;

/// Writes a timeline for `chrome://tracing`, speedscope and Perfetto.
///
/// It holds what [`perfetto`](super::perfetto()) holds, in several times the bytes.
pub fn chrome(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let identities = timeline::identities(log);
    let threads: Vec<_> =
        identities.iter().map(|one| format!(r#""pid":{},"tid":{}"#, one.pid, one.tid)).collect();
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    write_names(&identities, &threads, out)?;
    let mut names: Vec<Option<String>> = vec![None; log.functions().len()];
    let mut ending = None;
    let (mut lanes, mut drawn_lanes) = (Lanes::default(), 0);
    let mut limit = DepthLimit::default();
    log.walk(|thread, step| {
        if limit.hides(&step) {
            return Ok(());
        }
        let mut write = |phase: char, time: Nanos, rest: fmt::Arguments<'_>| {
            let ids = &threads[thread.index];
            write!(out, ",\n{{\"ph\":\"{phase}\",{ids},\"ts\":{}{rest}}}", micros(time))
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
            Step::Pop { frame, slice, .. } => {
                let mut notes = timeline::json_object(timeline::result(frame).into_iter());
                if let Some(how) = ending.take() {
                    notes.insert("fdr_ending".into(), how.into());
                }
                if let Some(slices) = limit.take_note() {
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
                if lanes.add(thread, task.into()) {
                    write_lanes(log, &mut lanes, &mut drawn_lanes, &threads, out)?;
                }
            }
        }
        Ok(())
    })?;
    lanes.add_pending(log);
    write_lanes(log, &mut lanes, &mut drawn_lanes, &threads, out)?;
    for thread in log.threads() {
        write_waits(log, thread, &threads[thread.index], identities[thread.index].tid, out)?;
    }
    let own = Vec::from_iter(limit.caveat());
    let caveats: Vec<_> = log.caveats().iter().chain(&own).map(|caveat| &*caveat.message).collect();
    writeln!(out, "\n],\"otherData\":{}}}", json(json!({ "caveats": caveats })))?;
    Ok(own)
}

/// Writes async slices, of which viewers put those with one id on a track. `drawn` counts the ids.
fn write_lanes(
    log: &Log,
    lanes: &mut Lanes,
    drawn: &mut u64,
    threads: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    lanes.draw(|lane| {
        *drawn += 1;
        for edge in &lane.edges {
            let (Edge::Begin(call) | Edge::End(call)) = edge;
            let name = json(log.label(call.function));
            let key =
                format!(r#"{},"cat":"task","id":"{drawn:#x}","name":{name}"#, threads[lane.thread]);
            writeln!(out, ",")?;
            if let Edge::End(_) = edge {
                write!(out, r#"{{"ph":"e",{key},"ts":{}}}"#, micros(call.end))?;
                continue;
            }
            let mut args =
                timeline::json_object(lanes::notes(call).map(|(name, value)| (name.into(), value)));
            args.insert("outcome".into(), lanes::outcome(call).into());
            write!(out, r#"{{"ph":"b",{key},"ts":{},"args":{}}}"#, micros(call.start), json(args))?;
        }
        Ok(())
    })
}

/// Writes a thread's waits as async slices, which viewers put on a track of their own.
fn write_waits(
    log: &Log,
    thread: &Thread,
    ids: &str,
    tid: u32,
    out: &mut dyn Write,
) -> io::Result<()> {
    for wait in log.drawn_waits(thread) {
        let key =
            format!(r#"{ids},"cat":"wait","id":"0xf{tid:08x}","name":"{}""#, wait.kind.name());
        let args = json(json!({ "tid": thread.tid, "cpu": wait.cpu }));
        writeln!(out, ",")?;
        writeln!(out, r#"{{"ph":"b",{key},"ts":{},"args":{args}}},"#, micros(wait.start))?;
        write!(out, r#"{{"ph":"e",{key},"ts":{}}}"#, micros(wait.end))?;
    }
    Ok(())
}

fn micros(Nanos(nanos): Nanos) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", nanos / 1000, nanos % 1000))
}

/// Writes the events that name processes and threads. `threads` has each one's ids as JSON fields.
fn write_names(identities: &[Identity], threads: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut separator = "\n";
    for (identity, ids) in identities.iter().zip(threads) {
        let mut write = |key: &str, name: &str| {
            let args = json(json!({ "name": name }));
            write!(out, r#"{separator}{{"ph":"M",{ids},"name":"{key}","args":{args}}}"#)?;
            separator = ",\n";
            io::Result::Ok(())
        };
        if identity.opens_process {
            write("process_name", &identity.process_name)?;
        }
        write("thread_name", &identity.name)?;
    }
    Ok(())
}
