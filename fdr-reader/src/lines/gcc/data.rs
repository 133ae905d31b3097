//! Writes `.gcda` files.

use std::path::{Component, Path, PathBuf};

use super::notes::FUNCTION_TAG;
use super::units;
use crate::error::Result;
use crate::lines::files::CounterFiles;
use crate::model::{Caveat, CaveatKind, Counted, CountedUnit};
use crate::text;

const MAGIC: u32 = u32::from_be_bytes(*b"gcda");
const SUMMARY_TAG: u32 = 0xa100_0000;
const COUNTS_TAG: u32 = 0x01a1_0000;

/// A unit's file, as after one run.
pub fn encode(unit: &CountedUnit) -> Vec<u8> {
    let highest = unit.functions.iter().flat_map(|function| &function.counts).max();
    let highest = u32::try_from(*highest.unwrap_or(&0)).unwrap_or(u32::MAX);
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    let mut words =
        vec![MAGIC, unit.version, unit.stamp, unit.checksum, SUMMARY_TAG, 8, 1, highest];
    for function in &unit.functions {
        if function.counts.is_empty() {
            words.extend([FUNCTION_TAG, 0]);
            continue;
        }
        words.extend([FUNCTION_TAG, 12, function.name as u32]);
        words.extend(halves(function.hash));
        let len = size_of_val(&function.counts[..]) as u32;
        if function.counts.iter().all(|&count| count == 0) {
            words.extend([COUNTS_TAG, len.wrapping_neg()]);
        } else {
            words.extend([COUNTS_TAG, len]);
            words.extend(function.counts.iter().copied().flat_map(halves));
        }
    }
    words.push(0);
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// The files for `directory`, each with a copy of its notes. If the build's own notes all lie under that
/// directory, the files go beside those.
pub fn files(counted: &Counted, directory: &Path) -> Result<CounterFiles> {
    let units = units::all(counted, |_| false)?;
    let paths: Vec<_> = units.iter().map(|unit| downward(&unit.notes_path)).collect();
    let directory = downward(&directory.canonicalize().unwrap_or_else(|_| directory.into()));
    let holds_all = |root: &Path| {
        paths.iter().all(|path| path.parent().is_some_and(|own| own.starts_with(root)))
    };
    let is_in_place = holds_all(&directory);
    let shared = paths.first().and_then(|path| path.ancestors().find(|root| holds_all(root)));
    let root = if is_in_place { &directory } else { shared.unwrap_or("".as_ref()) };

    let mut out = CounterFiles::default();
    let mut mended = 0;
    for (mut unit, path) in units.into_iter().zip(&paths) {
        let relative = path.strip_prefix(root).unwrap_or(path);
        match unit.balance() {
            Ok(balanced) => {
                mended += balanced.mended().len() as u64;
                if !is_in_place {
                    out.files.push((relative.with_extension("gcno"), balanced.notes));
                }
            }
            Err(error) => out.caveats.push(Caveat::new(CaveatKind::Symbols, error.to_string())),
        }
        out.files.push((relative.with_extension("gcda"), encode(&unit.counted)));
    }
    if mended > 0 {
        let functions = text::count(mended, "function");
        let message = format!("the counts of {functions} did not add up, and are estimates");
        out.caveats.push(Caveat::new(CaveatKind::Lost, message));
    }
    Ok(out)
}

/// A path as it goes down from the root. Whatever a log says, this leads nowhere else.
fn downward(path: &Path) -> PathBuf {
    let mut down = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => down.push(name),
            Component::ParentDir => _ = down.pop(),
            _ => {}
        }
    }
    down
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_up() {
        for path in ["/a/b.gcda", "../../a/b.gcda", "/../x/../a/./b.gcda"] {
            assert_eq!(downward(path.as_ref()), Path::new("a/b.gcda"));
        }
    }
}
