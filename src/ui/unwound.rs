//! Prints the calls that were open when `fdr attach` came.

use std::io::{self, Write};

use fdr_reader::text::{count, printable, time};
use fdr_reader::{Log, UnwoundStack};
use serde_json::{Value, json};

use super::cells::indent;

/// The frames that stay at each end of a deep stack.
const ENDS: usize = 30;

pub fn print(stack: &UnwoundStack, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "open when fdr attached at {}, by an unwind; these may have returned since:",
        time(stack.time)
    )?;
    if !stack.is_whole {
        writeln!(out, "  (the unwind ends here, so outer calls are unknown)")?;
    }
    let hidden = ENDS..stack.frames.len().saturating_sub(ENDS + 1);
    let names = super::names::shortened(stack.frames.iter().map(|frame| &*frame.name));
    for (depth, name) in names.iter().enumerate() {
        let margin = indent(depth as _);
        if !hidden.contains(&depth) {
            writeln!(out, "  {margin}{} [open at attach]", printable(name))?;
        } else if depth == hidden.start {
            writeln!(
                out,
                "  {margin}... {}; --format json has them",
                count(hidden.len() as u64, "frame")
            )?;
        }
    }
    Ok(())
}

/// Each frame as JSON.
pub fn frames(stack: &UnwoundStack) -> impl Iterator<Item = Value> {
    stack.frames.iter().enumerate().map(|(depth, frame)| {
        json!({
            "kind": "open_at_attach",
            "name": &*frame.name,
            "object": frame.object.to_string_lossy(),
            "depth": depth,
        })
    })
}

/// All of it as JSON.
pub fn fields(stack: &UnwoundStack) -> Value {
    json!({ "time_ns": stack.time.0, "whole": stack.is_whole, "frames": Value::from_iter(frames(stack)) })
}

/// The fields that name its thread.
pub fn thread_fields(log: &Log, stack: &UnwoundStack) -> Value {
    json!({
        "host": &*log.recordings()[stack.recording].host,
        "program": stack.program_name(),
        "pid": stack.pid,
        "tid": stack.tid,
        "thread": stack.name,
    })
}
