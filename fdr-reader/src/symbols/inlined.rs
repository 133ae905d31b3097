//! Finds the functions of which the compiler has put copies into others.

use fdr_core::dwarf::{self, Bytes, Unit};
use gimli::{AttributeValue, DebuggingInformationEntry};
use rustc_hash::FxHashSet;

use super::binaries::matching_files;
use crate::model::{Object, Options};

/// Their symbols, as far as the object has DWARF.
pub(crate) fn symbols(object: &Object, options: &Options) -> FxHashSet<String> {
    let mut symbols = FxHashSet::default();
    for file in matching_files(object, options) {
        let Ok(file) = object::File::parse(&file) else { continue };
        dwarf::with_dwarf(
            &file,
            |_| false,
            |dwarf| {
                for unit in dwarf::units(dwarf) {
                    add_unit(unit.unit_ref(dwarf), &mut symbols);
                }
            },
        );
    }
    symbols
}

fn add_unit(unit: Unit<'_, '_>, symbols: &mut FxHashSet<String>) {
    let mut entries = unit.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if let Some(AttributeValue::Inline(
            gimli::DW_INL_inlined | gimli::DW_INL_declared_inlined,
        )) = entry.attr_value(gimli::DW_AT_inline)
        {
            symbols.extend(symbol(unit, entry));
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
