//! Reads the line counters of all recordings. They can be many, so this is done only when they are needed.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use fdr_core::block::BlockKind;
use fdr_core::lines::{Function, LineCounts, Lines, Unit};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;
use zerocopy::little_endian::U64;

use super::counters;
use crate::error::Result;
use crate::format::{Files, RawLog};
use crate::index::Recordings;
use crate::model::{
    Compiler, Counted, CountedFunction, CountedObject, CountedUnit, Object, ObjectKind,
};

/// Spans and counters may overlap, so what is taken from a block is limited to this many times its size.
const OVERLAP_FACTOR: usize = 4;

pub(crate) fn read(files: &Files, recordings: &Recordings) -> Result<Counted> {
    let mut counted = Counted::default();
    let mut known = FxHashMap::<_, usize>::default();
    for own in &recordings.logs {
        let logs: Vec<_> = own.iter().map(|&log| &files.logs[log]).collect();
        for new in read_recording(files, &logs, &mut counted)? {
            match known.entry((new.compiler, new.object.clone())) {
                Entry::Occupied(at) => {
                    for (unit, more) in counted.objects[*at.get()].units.iter_mut().zip(&new.units)
                    {
                        unit.add(more);
                    }
                }
                Entry::Vacant(at) => {
                    at.insert(counted.objects.len());
                    counted.objects.push(new);
                }
            }
        }
    }
    Ok(counted)
}

/// Also notes in `counted` what they lack.
fn read_recording(
    files: &Files,
    logs: &[&RawLog],
    counted: &mut Counted,
) -> Result<Vec<CountedObject>> {
    let mut bodies = BTreeMap::new();
    for block in logs.iter().flat_map(|log| log.tables_of(BlockKind::LINES)) {
        let body = files.body(block)?;
        if let Ok((front, _)) = Lines::read_from_prefix(&body) {
            bodies.entry(front.key.get()).or_insert(body);
        }
    }
    if bodies.is_empty() {
        return Ok(Vec::new());
    }

    let mut layout = Layout::default();
    let (counts, cover_all) = counters::combine(logs, |log| layout.counts_of(files, log))?;
    counted.is_lower_bound |= !cover_all || logs.iter().any(|log| log.lost_tables);
    counted.has_partial_calls |= logs.iter().all(|log| log.header.cleared_at.get() != 0);
    let last = logs.iter().max_by_key(|log| log.header.window_end.get());
    if let Some(last) = last {
        counted.has_partial_calls |= is_unfinished(files, last)?;
    }

    let mut inherited = Vec::new();
    // A clearing leaves them as they were.
    if let Some(last) = last.filter(|log| log.header.cleared_at.get() == 0) {
        inherited = layout.combined(files, last, BlockKind::LINE_FORKS, u64::saturating_add)?;
    }
    counted.has_forked |=
        logs.iter().any(|log| log.tables_of(BlockKind::LINE_FORKS).next().is_some());
    let mut objects = Vec::new();
    for (key, body) in bodies {
        let place = layout.places.get(&key).cloned();
        let inherited = place.clone().and_then(|place| inherited.get(place)).unwrap_or_default();
        match place.and_then(|place| parse(&body, counts.get(place)?, inherited)) {
            Some(object) => objects.push(object),
            None => counted.is_lower_bound = true,
        }
    }
    Ok(objects)
}

fn is_unfinished(files: &Files, log: &RawLog) -> Result<bool> {
    for block in log.tables_of(BlockKind::LINE_COUNTS) {
        if split(&files.body(block)?).is_some_and(|(front, _)| front.unfinished != 0) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn split(body: &[u8]) -> Option<(&LineCounts, &[U64])> {
    let (front, _) = LineCounts::ref_from_prefix(body).ok()?;
    Some((front, <[U64]>::ref_from_bytes(front.counts.of(body)?).ok()?))
}

/// Lays the counts of all objects end to end.
#[derive(Default)]
struct Layout {
    /// By key.
    places: FxHashMap<u64, Range<usize>>,
    len: usize,
}

impl Layout {
    fn counts_of(&mut self, files: &Files, log: &RawLog) -> Result<Vec<u64>> {
        let mut counts = self.combined(files, log, BlockKind::LINE_COUNTS, u64::saturating_add)?;
        let baseline = self.combined(files, log, BlockKind::LINE_BASELINE, u64::max)?;
        for (count, base) in counts.iter_mut().zip(baseline) {
            *count = count.saturating_sub(base);
        }
        if log.lost_tables && log.header.cleared_at.get() != 0 {
            // Without all of its baselines a count could be too high.
            counts.fill(0);
        }
        Ok(counts)
    }

    fn combined(
        &mut self,
        files: &Files,
        log: &RawLog,
        kind: BlockKind,
        with: fn(u64, u64) -> u64,
    ) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        for block in log.tables_of(kind) {
            let body = files.body(block)?;
            let Some((front, counts)) = split(&body) else { continue };
            let place =
                self.places.entry(front.key.get()).or_insert(self.len..self.len + counts.len());
            self.len = self.len.max(place.end);
            all.resize(self.len, 0);
            for (own, count) in all[place.clone()].iter_mut().zip(counts) {
                *own = with(*own, count.get());
            }
        }
        Ok(all)
    }
}

fn parse(body: &[u8], counts: &[u64], inherited: &[u64]) -> Option<CountedObject> {
    let (front, _) = Lines::ref_from_prefix(body).ok()?;
    let compiler = match front.compiler.get() {
        Lines::GCC => Compiler::Gcc,
        Lines::LLVM => Compiler::Llvm,
        _ => return None,
    };
    let object = Object {
        path: OsStr::from_bytes(front.path.of(body)?).into(),
        build_id: front.build_id.of(body)?.to_vec(),
        kind: ObjectKind::Sleds,
        size: front.file_size.get(),
        modified: front.modified.get(),
    };
    let mut room = OVERLAP_FACTOR * (body.len() + counts.len());
    let mut entries = <[Function]>::ref_from_bytes(front.functions.of(body)?).ok()?;
    let mut units = Vec::new();
    for unit in <[Unit]>::ref_from_bytes(front.units.of(body)?).ok()? {
        let mut functions = Vec::new();
        for entry in entries.split_off(..unit.functions.get() as usize)? {
            let first = entry.first.get() as usize;
            let place = first..first + entry.counters.get() as usize;
            let own = counts.get(place.clone())?;
            let inherited =
                inherited.get(place).filter(|counts| counts.iter().any(|&count| count > 0));
            room = room.checked_sub(own.len())?;
            functions.push(CountedFunction {
                name: entry.name.get(),
                hash: entry.hash.get(),
                counts: own.to_vec(),
                inherited: inherited.unwrap_or_default().to_vec(),
            });
        }
        let text = unit.text.of(body)?;
        room = room.checked_sub(text.len())?;
        units.push(CountedUnit {
            version: unit.version.get(),
            stamp: unit.stamp.get(),
            checksum: unit.checksum.get(),
            text: text.to_vec(),
            functions,
        });
    }
    Some(CountedObject { compiler, object, units })
}
