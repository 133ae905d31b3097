//! Joins each binary's mapping with its counters, and the functions of all binaries into files.

use std::collections::BTreeMap;
use std::sync::Arc;

use fdr_core::names::{Candidate, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::mapping::{self, Record};
use super::regions::{self, Kind, Region};
use super::sweep;
use crate::error::{Error, Result};
use crate::lines::choice::Choice;
use crate::lines::measured::{Branch, Entry, Instance, Measured, Position};
use crate::model::{Compiler, Counted, CountedFunction, CountedObject, Location, Object, Options};
use crate::symbols::binaries;

/// Gives `visit` each function of an object once: its record, whether it has counters, and its counts.
fn each_function(
    counted: &CountedObject,
    options: &Options,
    mut visit: impl FnMut(&Record, bool, regions::Counted),
) -> Result<()> {
    let object = &counted.object;
    let unreadable = || Error::NoMapping { path: object.path.clone() };
    let files = binaries::matching_files(object, options);
    if files.is_empty() {
        return Err(Error::OtherBuild {
            path: object.path.clone(),
            why: binaries::why_unusable(object),
        });
    }
    let records = files.iter().find_map(mapping::records).ok_or_else(unreadable)?;
    let functions = counted.units.iter().flat_map(|unit| &unit.functions);
    let counts: FxHashMap<_, _> = functions.map(|one| ((one.name, one.hash), one)).collect();
    let mut seen = FxHashSet::default();
    for record in &records {
        let key = (record.name, record.hash);
        if seen.insert(key) {
            let own = counts.get(&key).copied();
            let function =
                own.map_or_else(|| regions::count(record, &[]), |own| count(record, own));
            visit(record, own.is_some(), function.ok_or_else(unreadable)?);
        }
    }
    Ok(())
}

/// A forked child goes on with calls that it has not entered, so a count that is derived from entries may miss it. One
/// that is zero becomes 1 if it would not be with the child's history.
fn count(record: &Record, own: &CountedFunction) -> Option<regions::Counted> {
    let mut counted = regions::count(record, &own.counts)?;
    if own.inherited.is_empty() {
        return Some(counted);
    }
    let sums = own.counts.iter().zip(&own.inherited).map(|(own, more)| own.saturating_add(*more));
    let mut with_history = regions::count(record, &Vec::from_iter(sums))?;
    let mut is_raised = false;
    for (count, other) in counted.counts_mut().zip(with_history.counts_mut()) {
        if *count == 0 && *other > 0 {
            (*count, is_raised) = (1, true);
        }
    }
    counted.is_balanced &= !is_raised;
    Some(counted)
}

/// How many functions have a region with a negative count, among those whose binaries are at hand.
pub fn count_unbalanced(counted: &Counted, options: &Options) -> u64 {
    let mut unbalanced = 0;
    for object in counted.by(Compiler::Llvm) {
        let _ = each_function(object, options, |_, _, function| {
            unbalanced += u64::from(!function.is_balanced)
        });
    }
    unbalanced
}

/// The entries of an object's functions.
pub fn entries(counted: &CountedObject, options: &Options) -> Result<Vec<Entry>> {
    let symbols: FxHashMap<_, _> =
        counted.units.iter().flat_map(|unit| mapping::symbols(&unit.text)).collect();
    let mut entries = Vec::new();
    each_function(counted, options, |record, has_counters, function| {
        if has_counters
            && let Some(own) = function.own()
            && let Some(first) = own.regions.first()
            && let Some(symbol) = symbols.get(&record.name)
        {
            let location = Location { file: own.file.clone(), line: first.start.0 };
            entries.push(Entry {
                symbol: symbol.clone(),
                location,
                calls: first.count,
                is_balanced: function.is_balanced,
            });
        }
    })?;
    Ok(entries)
}

/// The lines of all that clang and rustc have built.
pub fn measure(counted: &Counted, choice: &Choice<'_>, options: &Options) -> Result<Measured> {
    let objects: Vec<_> =
        counted.by(Compiler::Llvm).filter(|one| !choice.excludes(&one.object.path)).collect();
    let units = || objects.iter().flat_map(|object| &object.units);
    let symbols: FxHashMap<_, _> = units().flat_map(|unit| mapping::symbols(&unit.text)).collect();
    let compiled: FxHashSet<_> =
        units().flat_map(|unit| &unit.functions).map(|one| one.name).collect();

    let mut files = Files::default();
    for counted in &objects {
        each_function(counted, options, |record, has_counters, function| {
            // A compiler leaves a stand-in for a function that it has no use for, which another may have had.
            if has_counters || !compiled.contains(&record.name) {
                let symbol = symbols.get(&record.name).map_or("", String::as_str);
                files.add(symbol, &counted.object, &function, choice);
            }
        })?;
    }
    let Files { mut measured, regions } = files;
    for (path, regions) in regions {
        let file = measured.file(&path);
        sweep::lines(regions.into_values().collect(), |line, count| file.add_line(line, count));
    }
    Ok(measured)
}

/// Instances of a template, and uses of a macro, have regions that differ only in their counts, which add up.
type RegionKey = (Position, Position, Kind);

#[derive(Default)]
struct Files {
    measured: Measured,
    regions: FxHashMap<Arc<str>, BTreeMap<RegionKey, Region>>,
}

impl Files {
    fn add(
        &mut self,
        symbol: &str,
        object: &Object,
        function: &regions::Counted,
        choice: &Choice<'_>,
    ) {
        let Some(own) = function.own() else { return };
        let Some(first) = own.regions.first() else { return };
        let name = demangle(symbol);
        let keeps = |file: &str| {
            choice.keeps(&Candidate { name: &name, file: Some(file), object: &object.path })
        };
        for part in function.parts.iter().filter(|part| keeps(&part.file)) {
            let known = self.regions.entry(part.file.clone()).or_default();
            for region in &part.regions {
                let key = (region.start, region.end, region.kind);
                let sum = known.entry(key).or_insert(Region { count: 0, ..*region });
                sum.count = sum.count.saturating_add(region.count);
            }
        }

        let file = self.measured.file(&own.file);
        if !keeps(&own.file) {
            return;
        }
        file.instances.push(Instance {
            compiler: Compiler::Llvm,
            symbol: symbol.into(),
            name: name.to_string(),
            start: first.start,
            last_line: own.regions.iter().map(|region| region.end.0).max().unwrap_or(0),
            calls: first.count,
            is_balanced: function.is_balanced,
        });
        let mut on_line = FxHashMap::<u32, usize>::default();
        for part in &function.parts {
            for decision in &part.decisions {
                let line = function.own_line(part, decision.start);
                let ordinal = on_line.entry(line).or_default();
                for count in decision.counts {
                    file.add_branch(
                        Branch { line, function: first.start, ordinal: *ordinal },
                        count,
                    );
                    *ordinal += 1;
                }
            }
        }
    }
}
