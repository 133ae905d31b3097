//! Lists the functions that the recorder left alone, and why.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fdr_reader::text::{count, number, printable};
use fdr_reader::{Function, Log, ObjectKind, Reason};
use serde_json::{Value, json};

/// The most functions that a report names for each reason.
pub const IN_REPORT: usize = 5;

/// The selected functions that were left alone, each reason's in order of name.
fn by_reason(log: &Log) -> BTreeMap<Reason, Vec<&Function>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for function in log.functions().iter().filter(|function| function.is_selected()) {
        if let Some(reason) = function.unpatched() {
            groups.entry(reason).or_default().push(function);
        }
    }
    for functions in groups.values_mut() {
        functions.sort_by_key(|function| function.name());
    }
    groups
}

/// "97 of 100 functions (97.0%)", rounded down.
pub fn share(patched: usize, all: usize) -> String {
    let tenths = (1000 * patched).checked_div(all).unwrap_or(0);
    let all = count(all as u64, "function");
    format!("{} of {all} ({}.{}%)", number(patched as u64), tenths / 10, tenths % 10)
}

/// The JSON field `unpatched`.
pub fn field(log: &Log) -> Value {
    let mut rows = Vec::new();
    for (reason, functions) in by_reason(log) {
        for function in functions {
            let name = function.name();
            let object = function.object().path.to_string_lossy();
            rows.push(json!({ "name": name, "object": object, "reason": reason.to_string() }));
        }
    }
    json!({ "unpatched": rows })
}

/// Prints how much of each object has detours.
pub fn print_shares(log: &Log, out: &mut dyn Write) -> io::Result<()> {
    let mut objects = BTreeMap::<_, (usize, usize)>::new();
    for function in
        log.functions().iter().filter(|function| function.object().kind == ObjectKind::Detours)
    {
        let (patched, all) = objects.entry(&function.object().path).or_default();
        *patched += usize::from(function.unpatched().is_none());
        *all += 1;
    }
    for (path, (patched, all)) in objects {
        writeln!(out, "patched {} of {}", share(patched, all), printable(&path.to_string_lossy()))?;
    }
    Ok(())
}

/// Prints a paragraph for each reason, with at most `limit` of its functions.
pub fn print(log: &Log, limit: usize, out: &mut dyn Write) -> io::Result<()> {
    for (reason, functions) in by_reason(log) {
        writeln!(out, "\n{} not traced: {reason}", count(functions.len() as u64, "function"))?;
        let names =
            super::names::shortened(functions.iter().take(limit).map(|function| function.name()));
        for (function, name) in functions.iter().zip(names) {
            let file = function.object().file_name();
            writeln!(out, "  {}  ({})", printable(&name), printable(&file))?;
        }
        if functions.len() > limit {
            let more = number((functions.len() - limit) as u64);
            writeln!(out, "  ... and {more} more; `fdr info` lists them all")?;
        }
    }
    Ok(())
}
