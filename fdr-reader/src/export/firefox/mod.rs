//! The Firefox Profiler's processed profile, version 55, which later profilers upgrade as they load it.
//!
//! The profiler knows samples, not calls. Each stretch of time with one stack becomes a sample that
//! weighs its length. The format is in columns, so a thread is held until it ends, and limits
//! bound both that memory and the browser's. `fxprof-processed-profile` cannot write this: its
//! weights are whole milliseconds.

mod limits;
mod tables;
mod track;

use std::io::Write;

use serde_json::json;

use self::limits::Limits;
use self::track::Track;
use super::timeline::{self, json};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Caveat, Thread};

/// Writes a profile for the Firefox Profiler.
///
/// Its call tree has exact times. Waits, custom events, async calls and calls with arguments are markers.
pub fn firefox(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let identities = timeline::identities(log);
    write!(out, r#"{{"meta":{},"libs":[],"pages":[],"threads":["#, json(meta(log)))?;
    let mut limits = Limits::new(log.events());
    let mut current: Option<Track<'_>> = None;
    log.walk(|thread, step| {
        if let Some(done) = current.take_if(|track| track.thread != thread.index) {
            let identity = &identities[done.thread];
            done.finish(&mut limits).write(identity, out)?;
            out.write_all(b",")?;
        }
        current.get_or_insert_with(|| Track::new(log, thread)).take(step, &mut limits);
        Ok(())
    })?;
    // The profiler refuses a profile without a thread.
    let last = current.ok_or(Error::NoCalls)?;
    let identity = &identities[last.thread];
    last.finish(&mut limits).write(identity, out)?;
    out.write_all(b"]}\n")?;
    Ok(limits.caveats())
}

fn meta(log: &Log) -> serde_json::Value {
    let schema = json!({
        "name": "fdr",
        "display": ["marker-chart", "marker-table"],
        "chartLabel": "{marker.data.text}",
        "tableLabel": "{marker.data.text}",
        "fields": [{ "key": "text", "label": "Details", "format": "string", "searchable": true }],
    });
    let note =
        |caveat: &Caveat| json!({"label": "Note", "format": "string", "value": caveat.message});
    let notes: Vec<_> = log.caveats().iter().map(note).collect();
    json!({
        "version": 24,
        "preprocessedProfileVersion": 55,
        "product": log.threads().first().map_or("", Thread::program_name),
        "importedFrom": "fdr",
        "startTime": timeline::epoch(log) as f64 / 1e6,
        "interval": 0.001,
        "processType": 0,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": [
            { "name": "Other", "color": "grey", "subcategories": ["Other"] },
            { "name": "Call", "color": "blue", "subcategories": ["Other"] },
        ],
        "markerSchema": [schema],
        "extra": [{ "label": "fdr", "entries": notes }],
    })
}
