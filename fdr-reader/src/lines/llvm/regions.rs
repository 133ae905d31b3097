//! Decodes a function's regions, and works out their counts.

use std::sync::Arc;

use super::bytes::{number, small};
use super::mapping::Record;
use crate::lines::measured::Position;

/// In the column at which a region ends.
const GAP_FLAG: u32 = 1 << 31;

/// Of two regions with one extent, the earlier kind has the say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Code,
    /// The use of a macro, or an `#include`.
    Expansion,
    /// What the preprocessor has left out, a comment or an empty line.
    Skipped,
    /// The space between two statements, which has the count of the second.
    Gap,
}

#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub kind: Kind,
    pub start: Position,
    pub end: Position,
    pub count: u64,
}

/// A condition.
pub struct Decision {
    pub start: Position,
    /// How often it was true, and false.
    pub counts: [u64; 2],
}

/// The function's own text, or that of a macro that it uses.
pub struct Part {
    pub file: Arc<str>,
    pub regions: Vec<Region>,
    pub decisions: Vec<Decision>,
    /// The index of the part that uses it, and of the region there.
    used_at: Option<(usize, usize)>,
}

pub struct Counted {
    pub parts: Vec<Part>,
    /// Whether no count was negative. Those that were are zero.
    pub is_balanced: bool,
}

impl Counted {
    /// The part that is the function's own text.
    pub fn own(&self) -> Option<&Part> {
        self.parts.iter().find(|part| part.used_at.is_none())
    }

    /// The counts of all its regions and decisions.
    pub fn counts_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        self.parts.iter_mut().flat_map(|part| {
            let decisions = part.decisions.iter_mut().flat_map(|decision| &mut decision.counts);
            part.regions.iter_mut().map(|region| &mut region.count).chain(decisions)
        })
    }

    /// The line of the function's own text at which a position of a part is reached.
    pub fn own_line(&self, part: &Part, position: Position) -> u32 {
        let uses = std::iter::successors(part.used_at, |&(user, _)| self.parts[user].used_at);
        let outermost = uses.take(self.parts.len()).last();
        outermost.map_or(position, |(user, region)| self.parts[user].regions[region].start).0
    }
}

/// Evaluates terms, which are zero, a counter, or the difference or the sum of two other terms.
struct Terms<'a> {
    counters: &'a [u64],
    operands: Vec<[u64; 2]>,
    /// The values of the operands, once they are known.
    values: Vec<Option<[i64; 2]>>,
    is_balanced: bool,
}

impl Terms<'_> {
    /// The value of a term, or else the index of the operands that it waits for.
    fn known(&self, term: u64) -> Result<i64, usize> {
        let index = (term >> 2) as usize;
        let operands = || self.values.get(index).copied().flatten().ok_or(index);
        match term & 3 {
            0 => Ok(0),
            1 => Ok(self
                .counters
                .get(index)
                .map_or(0, |&count| count.try_into().unwrap_or(i64::MAX))),
            2 => operands().map(|[left, right]| left.saturating_sub(right)),
            _ => operands().map(|[left, right]| left.saturating_add(right)),
        }
    }

    /// A long `switch` nests its terms too deeply for recursion.
    fn count(&mut self, term: u64) -> Option<u64> {
        let mut pending = Vec::from_iter(self.known(term).err());
        while let Some(&index) = pending.last() {
            let is_circular = pending.len() > self.operands.len();
            match self.operands.get(index)?.map(|operand| self.known(operand)) {
                _ if is_circular => return None,
                [Ok(left), Ok(right)] => {
                    self.values[index] = Some([left, right]);
                    pending.pop();
                }
                [Err(operand), _] | [_, Err(operand)] => pending.push(operand),
            }
        }
        let value = self.known(term).ok()?;
        self.is_balanced &= value >= 0;
        Some(value.max(0) as u64)
    }
}

/// What the numbers before a region's extent say.
enum Head {
    Region(Kind, u64),
    Expansion {
        part: usize,
    },
    Decision([u64; 2]),
    /// A constant condition, or a record for MC/DC.
    Other,
}

fn head(bytes: &mut &[u8], terms: &mut Terms<'_>) -> Option<Head> {
    let word = number(bytes)?;
    if word & 3 != 0 {
        return Some(Head::Region(Kind::Code, terms.count(word)?));
    }
    if word & 4 != 0 {
        return Some(Head::Expansion { part: (word >> 3) as usize });
    }
    let (head, unused_numbers) = match word >> 3 {
        0 => (Head::Region(Kind::Code, 0), 0),
        2 => (Head::Region(Kind::Skipped, 0), 0),
        kind @ (4 | 6) => {
            let head = match [number(bytes)?, number(bytes)?] {
                [0, 0] => Head::Other,
                [if_true, if_false] => {
                    Head::Decision([terms.count(if_true)?, terms.count(if_false)?])
                }
            };
            (head, if kind == 6 { 3 } else { 0 })
        }
        5 => (Head::Other, 2),
        _ => return None,
    };
    for _ in 0..unused_numbers {
        number(bytes)?;
    }
    Some(head)
}

/// Nothing if the record is malformed. Counters that are missing are zero.
pub fn count(record: &Record, counters: &[u64]) -> Option<Counted> {
    let bytes = &mut &record.regions[..];
    let mut parts = Vec::new();
    for _ in 0..small(bytes)? {
        let file = record.files.get(small(bytes)? as usize)?.clone();
        parts.push(Part { file, regions: Vec::new(), decisions: Vec::new(), used_at: None });
    }
    let mut operands = Vec::new();
    for _ in 0..small(bytes)? {
        operands.push([number(bytes)?, number(bytes)?]);
    }
    let mut terms =
        Terms { counters, values: vec![None; operands.len()], operands, is_balanced: true };
    for index in 0..parts.len() {
        read_part(bytes, &mut terms, &mut parts, index)?;
    }
    // A use of a macro runs as often as its start. Parts come after those that use them.
    for index in (0..parts.len()).rev() {
        if let Some((user, region)) = parts[index].used_at {
            parts[user].regions[region].count =
                parts[index].regions.first().map_or(0, |first| first.count);
        }
    }
    Some(Counted { parts, is_balanced: terms.is_balanced })
}

fn read_part(
    bytes: &mut &[u8],
    terms: &mut Terms<'_>,
    parts: &mut [Part],
    index: usize,
) -> Option<()> {
    let mut line = 0_u32;
    for _ in 0..small(bytes)? {
        let head = head(bytes, terms)?;
        line = line.checked_add(small(bytes)?)?;
        let (column, more_lines, last) = (small(bytes)?, small(bytes)?, small(bytes)?);
        let columns = match [column, last & !GAP_FLAG] {
            [0, 0] => [1, u32::MAX],
            columns => columns,
        };
        let (start, end) = ((line, columns[0]), (line.checked_add(more_lines)?, columns[1]));
        match head {
            Head::Region(kind, count) => {
                let kind = if last & GAP_FLAG == 0 { kind } else { Kind::Gap };
                parts[index].regions.push(Region { kind, start, end, count });
            }
            Head::Expansion { part } => {
                parts.get_mut(part)?.used_at = Some((index, parts[index].regions.len()));
                parts[index].regions.push(Region { kind: Kind::Expansion, start, end, count: 0 });
            }
            Head::Decision(counts) => parts[index].decisions.push(Decision { start, counts }),
            Head::Other => {}
        }
    }
    Some(())
}
