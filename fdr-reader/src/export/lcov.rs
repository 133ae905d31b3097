//! Function coverage as an lcov tracefile.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::error::Result;
use crate::log::Log;
use crate::model::{Caveat, CaveatKind};
use crate::query::coverage::{Coverage, FileCoverage, Status};
use crate::text;

/// Writes coverage for `genhtml` and the services that read its format.
///
/// Each function also counts for its first line, since those tools expect line data. Functions
/// without a line or that were not traced are left out: the format could only call them never run.
pub fn lcov(log: &Log, coverage: &Coverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let mut written = 0;
    for file in &coverage.files {
        let functions = named_functions(log, file);
        if let Some(path) = &file.path
            && !functions.is_empty()
        {
            write_record(path, &functions, out)?;
            written += functions.len() as u64;
        }
    }
    let left_out = coverage.totals().total - written;
    if left_out == 0 {
        return Ok(Vec::new());
    }
    let message =
        format!("lcov leaves out {} with no line or not traced", text::count(left_out, "function"));
    Ok(vec![Caveat::new(CaveatKind::Symbols, message)])
}

/// The line and the calls of each function, by the name that the format gets.
type Functions = BTreeMap<String, (u32, u64)>;

fn named_functions(log: &Log, file: &FileCoverage) -> Functions {
    let mut functions = Functions::new();
    for one in file.functions.iter().filter(|one| one.status() != Status::NotTraced) {
        let Some(line) = one.line else { continue };
        // A name ends at a comma and must be unique in its file, which a symbol mostly is.
        let function = log.function(one.function);
        let name = if function.symbol().is_empty() { function.name() } else { function.symbol() };
        let mut name = text::printable(name).replace(',', ";");
        if functions.contains_key(&name) {
            name = format!("{name}#{}", one.function.get());
        }
        functions.insert(name, (line, one.calls));
    }
    functions
}

fn write_record(path: &str, functions: &Functions, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "TN:\nSF:{}", text::printable(path))?;
    let mut lines = BTreeMap::<u32, u64>::new();
    for (name, &(line, calls)) in functions {
        writeln!(out, "FN:{line},{name}")?;
        let sum = lines.entry(line).or_default();
        *sum = sum.saturating_add(calls);
    }
    for (name, (_, calls)) in functions {
        writeln!(out, "FNDA:{calls},{name}")?;
    }
    let hit = functions.values().filter(|(_, calls)| *calls > 0).count();
    writeln!(out, "FNF:{}\nFNH:{hit}", functions.len())?;
    for (line, calls) in &lines {
        writeln!(out, "DA:{line},{calls}")?;
    }
    let hit = lines.values().filter(|calls| **calls > 0).count();
    writeln!(out, "LF:{}\nLH:{hit}\nend_of_record", lines.len())
}
