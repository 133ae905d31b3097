//! Writes `.profraw` files, in the version that each binary's own runtime would.

use crate::lines::files::CounterFiles;
use crate::model::{Compiler, Counted, CountedUnit};

const MAGIC: u64 = u64::from_be_bytes(*b"\xfflprofr\x81");

/// A file for each object.
pub fn files(counted: &Counted) -> CounterFiles {
    let mut out = CounterFiles::default();
    for counted in counted.by(Compiler::Llvm) {
        for unit in &counted.units {
            let name = format!("{}-{}.profraw", counted.object.file_name(), out.files.len() + 1);
            out.files.push((name.into(), encode(unit, &counted.object.build_id)));
        }
    }
    out
}

fn encode(unit: &CountedUnit, build_id: &[u8]) -> Vec<u8> {
    let has_bitmaps = unit.version >= 9;
    let mut records = Vec::<u64>::new();
    let mut counts = Vec::<u64>::new();
    for function in &unit.functions {
        // From the record to its counters, as if both tables began at one address.
        let distance = (8 * counts.len() as u64).wrapping_sub(8 * records.len() as u64);
        records.extend([function.name, function.hash, distance]);
        let len = function.counts.len() as u64;
        if has_bitmaps {
            records.extend([0, 0, 0, len, 0]);
        } else {
            records.extend([0, 0, len]);
        }
        counts.extend(&function.counts);
    }

    let mut ids = Vec::new();
    if !build_id.is_empty() {
        ids.extend((build_id.len() as u64).to_le_bytes());
        ids.extend(build_id);
        ids.resize(ids.len().next_multiple_of(8), 0);
    }
    let [ids_len, functions, counters, names_len] =
        [ids.len(), unit.functions.len(), counts.len(), unit.text.len()].map(|len| len as u64);
    let mut header = vec![MAGIC, unit.version.into(), ids_len, functions, 0, counters, 0];
    // The last word is the last kind of value profile that the version knows.
    match unit.version {
        ..=8 => header.extend([names_len, 0, 0, 1]),
        9 => header.extend([0, 0, names_len, 0, 0, 0, 1]),
        _ => header.extend([0, 0, names_len, 0, 0, 0, 0, 0, 2]),
    }

    let mut file: Vec<u8> = header.into_iter().flat_map(u64::to_le_bytes).collect();
    file.extend(ids);
    file.extend(records.into_iter().chain(counts).flat_map(u64::to_le_bytes));
    file.extend(&unit.text);
    file.resize(file.len().next_multiple_of(8), 0);
    file
}
