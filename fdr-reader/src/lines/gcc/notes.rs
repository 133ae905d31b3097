//! Reads the functions' graphs from a `.gcno` file of gcc 12 or later.

use std::path::Path;

use fdr_core::dwarf::tidy;

use crate::model::Location;

/// The first word of a `.gcno` file.
const MAGIC: u32 = u32::from_be_bytes(*b"gcno");
/// Starts a function, in `.gcda` files too.
pub const FUNCTION_TAG: u32 = 0x0100_0000;
const ARCS_TAG: u32 = 0x0143_0000;
const DERIVED_FLAG: u32 = 1;
const FAKE_FLAG: u32 = 2;

/// A way from one basic block to another. Block 0 is a function's entry, and block 1 its exit.
#[derive(Clone, Copy, Debug)]
pub struct Arc {
    pub from: usize,
    pub to: usize,
    /// The count of one that has no counter follows from the others.
    pub has_counter: bool,
    /// It stands for the calls that did not return, and is negative for those that returned twice.
    pub is_fake: bool,
}

pub struct Graph {
    pub number: u32,
    /// As in [`fdr_core::lines::Function`].
    pub hash: u64,
    pub symbol: String,
    pub location: Location,
    /// In the order of their counters.
    pub arcs: Vec<Arc>,
}

pub struct Notes {
    pub stamp: u32,
    pub graphs: Vec<Graph>,
}

fn word(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

/// A length, and that many bytes.
fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = word(bytes)? as usize;
    bytes.split_off(..len)
}

fn text(bytes: &mut &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(fdr_core::until_nul(counted(bytes)?)).into())
}

pub fn parse(mut bytes: &[u8]) -> Option<Notes> {
    let file = &mut bytes;
    let most_blocks = file.len();
    let [magic, _version, stamp, _checksum] = [word(file)?, word(file)?, word(file)?, word(file)?];
    if magic != MAGIC {
        return None;
    }
    let directory = text(file)?;
    let _marks_unexecuted_blocks = word(file)?;

    let mut graphs = Vec::<Graph>::new();
    while let Some(tag @ 1..) = word(file) {
        let record = &mut counted(file)?;
        if tag == FUNCTION_TAG {
            let [number, lines, graph] = [word(record)?, word(record)?, word(record)?];
            let symbol = text(record)?;
            let _is_artificial = word(record)?;
            let location = Location {
                file: tidy(&Path::new(&directory).join(text(record)?)),
                line: word(record)?,
            };
            let hash = u64::from(graph) << 32 | u64::from(lines);
            graphs.push(Graph { number, hash, symbol, location, arcs: Vec::new() });
        } else if tag == ARCS_TAG {
            let from = word(record)? as usize;
            while let Some(to) = word(record) {
                let (to, flags) = (to as usize, word(record)?);
                if from.max(to) > most_blocks {
                    return None;
                }
                let has_counter = flags & DERIVED_FLAG == 0;
                graphs.last_mut()?.arcs.push(Arc {
                    from,
                    to,
                    has_counter,
                    is_fake: flags & FAKE_FLAG != 0,
                });
            }
        }
    }
    Some(Notes { stamp, graphs })
}
