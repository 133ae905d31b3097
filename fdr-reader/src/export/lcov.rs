//! Function coverage as an lcov tracefile.

use std::collections::BTreeMap;
use std::io::Write;

use crate::error::Result;
use crate::log::Log;
use crate::model::{Caveat, CaveatKind};
use crate::query::coverage::{Coverage, Status};
use crate::text;

/// Writes coverage for `genhtml` and the services that read its format.
///
/// Each function also counts for its first line, since those tools expect line data. Functions
/// without a line or that were not traced are left out: the format could only call them never run.
pub fn lcov(log: &Log, coverage: &Coverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let mut written = 0;
    for file in &coverage.files {
        let (mut functions, mut lines) = (BTreeMap::new(), BTreeMap::<u32, u64>::new());
        for one in file.functions.iter().filter(|one| one.status() != Status::NotTraced) {
            let Some(line) = one.line else { continue };
            // A name ends at a comma and must be unique in its file, which a symbol mostly is.
            let function = log.function(one.function);
            let name =
                if function.symbol().is_empty() { function.name() } else { function.symbol() };
            let mut name = text::printable(name).replace(',', ";");
            if functions.contains_key(&name) {
                name = format!("{name}#{}", one.function.get());
            }
            functions.insert(name, (line, one.calls));
            let calls = lines.entry(line).or_default();
            *calls = calls.saturating_add(one.calls);
        }
        let Some(path) = file.path.as_ref().filter(|_| !functions.is_empty()) else { continue };
        written += functions.len() as u64;
        writeln!(out, "TN:\nSF:{}", text::printable(path))?;
        functions.iter().try_for_each(|(name, (line, _))| writeln!(out, "FN:{line},{name}"))?;
        functions.iter().try_for_each(|(name, (_, calls))| writeln!(out, "FNDA:{calls},{name}"))?;
        let hit = functions.values().filter(|(_, calls)| *calls > 0).count();
        writeln!(out, "FNF:{}\nFNH:{hit}", functions.len())?;
        lines.iter().try_for_each(|(line, calls)| writeln!(out, "DA:{line},{calls}"))?;
        let hit = lines.values().filter(|calls| **calls > 0).count();
        writeln!(out, "LF:{}\nLH:{hit}\nend_of_record", lines.len())?;
    }
    let left_out = coverage.totals().total - written;
    let message =
        format!("lcov leaves out {} with no line or not traced", text::count(left_out, "function"));
    Ok((left_out > 0).then(|| Caveat::new(CaveatKind::Symbols, message)).into_iter().collect())
}
