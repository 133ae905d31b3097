//! Finds the functions of which the compiler has put copies into others.

use fdr_core::dwarf::{self, Bytes, Dwarf, Unit};
use gimli::{AttributeValue, DebuggingInformationEntry};
use rustc_hash::FxHashSet;

use super::binaries::matching_files;
use crate::model::{Object, Options};

/// What an object's DWARF says of inlining.
#[derive(Default)]
pub(crate) struct Inlining {
    /// The symbols of the functions that have such copies. One of which nothing was left may be missing.
    pub symbols: FxHashSet<String>,
    has_dwarf: bool,
    is_optimized: bool,
}

impl Inlining {
    pub fn of(object: &Object, options: &Options) -> Inlining {
        let mut inlining = Inlining::default();
        for file in matching_files(object, options) {
            let Ok(file) = object::File::parse(&file) else { continue };
            let read = |dwarf: &Dwarf<'_>| {
                for unit in dwarf::units(dwarf) {
                    inlining.add_unit(unit.unit_ref(dwarf));
                }
            };
            dwarf::with_dwarf(&file, |_| false, read);
        }
        inlining
    }

    /// Whether any function may have been inlined.
    pub fn is_possible(&self) -> bool {
        self.is_optimized || !self.has_dwarf
    }

    fn add_unit(&mut self, unit: Unit<'_, '_>) {
        self.has_dwarf = true;
        let mut is_by_clang = false;
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            if let Some(producer) = entry.attr_value(gimli::DW_AT_producer)
                && let Ok(producer) = unit.attr_string(producer)
            {
                // gcc lists its flags.
                let producer = producer.to_string_lossy();
                self.is_optimized |= producer
                    .split(' ')
                    .rfind(|flag| flag.starts_with("-O"))
                    .is_some_and(|flag| flag != "-O0");
                is_by_clang = producer.contains("clang version");
            }
            // clang describes calls only when it optimizes.
            let calls = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites];
            self.is_optimized |=
                is_by_clang && calls.into_iter().any(|name| entry.attr_value(name).is_some());
            if let Some(AttributeValue::Inline(
                gimli::DW_INL_inlined | gimli::DW_INL_declared_inlined,
            )) = entry.attr_value(gimli::DW_AT_inline)
            {
                self.symbols.extend(symbol(unit, entry));
            }
        }
    }
}

/// A method has its names where it is declared.
fn symbol<'data>(
    unit: Unit<'_, 'data>,
    entry: &DebuggingInformationEntry<Bytes<'data>>,
) -> Option<String> {
    let declaration = match entry.attr_value(gimli::DW_AT_specification) {
        Some(AttributeValue::UnitRef(offset)) => unit.entry(offset).ok(),
        _ => None,
    };
    let value = |name| entry.attr_value(name).or_else(|| declaration.as_ref()?.attr_value(name));
    let name = value(gimli::DW_AT_linkage_name).or_else(|| value(gimli::DW_AT_name))?;
    Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned())
}
