//! An object's functions as they go into the log, so that reading it needs no binary.

use std::collections::HashSet;

use fdr_core::names::demangle;
use fdr_core::table::Function;
use fdr_writer::interface::sources::FunctionInfo;
use object::{Object, ObjectSection};

use crate::analysis::early;
use crate::arch::reach;
use crate::elf::{Elf, symbols};

/// The item that `#[instrument]` puts inside each function, whose symbol therefore names it.
const MACRO_ITEM: &str = "__fdr_site";

/// Describes the functions at `addresses`. Those that may have run before they could be patched, which is
/// all of them if the object was found late, have counts that are lower bounds.
///
/// `named` is the file with the symbols: the object's own, or its debug file.
pub fn functions<'a>(
    elf: &Elf<'a>,
    named: &Elf<'a>,
    addresses: &[u64],
    is_late: bool,
) -> Vec<FunctionInfo<'a>> {
    let names = symbols::names(named, addresses);
    let early = reach::from(elf, early::entries(elf, addresses, &names));
    let mut functions = Vec::with_capacity(addresses.len());
    for (&address, name) in addresses.iter().zip(names) {
        let flags = if is_late || early.contains(&address) { Function::INEXACT } else { 0 };
        functions.push(FunctionInfo { address, name, flags, ..FunctionInfo::default() });
    }
    if elf.sections().any(|section| section.name().is_ok_and(|name| name.contains("FDR_SITES"))) {
        hide_macro_functions(named, &mut functions);
    }
    functions
}

/// A macro function is recorded by its macro, and its sled would count it twice.
fn hide_macro_functions(elf: &Elf<'_>, functions: &mut [FunctionInfo<'_>]) {
    let mut macro_functions = HashSet::new();
    let names = symbols::all(elf).filter_map(|(_, name)| str::from_utf8(name).ok());
    for name in names.filter(|name| name.contains(MACRO_ITEM)) {
        let path = path(name);
        let parent = path.strip_suffix(MACRO_ITEM).and_then(|parent| parent.strip_suffix("::"));
        let Some(parent) = parent else { continue };
        macro_functions.insert(parent.to_owned());
        // In an `async fn`, the item's parent is the closure that is the function's body.
        if let Some((function, last)) = parent.rsplit_once("::")
            && last.starts_with('{')
            && last.contains("closure")
        {
            macro_functions.insert(function.to_owned());
        }
    }
    for function in functions {
        let name = String::from_utf8_lossy(function.name);
        if name.contains("fdr_writer")
            || name.contains("__fdr_")
            || !macro_functions.is_empty() && macro_functions.contains(&path(&name))
        {
            function.flags |= Function::HIDDEN;
        }
    }
}

/// A Rust symbol's path without the generic arguments that the newer mangling scheme puts in it.
fn path(symbol: &str) -> String {
    let name = demangle(symbol).replace("->", "").replace("::<", "<");
    // One entry for each open bracket: whether it holds arguments, and not a qualified type.
    let mut open = Vec::new();
    let mut path = String::new();
    for character in name.chars() {
        if character == '<' {
            open.push(path.ends_with(|last: char| last.is_alphanumeric() || last == '_'));
        }
        if !open.contains(&true) {
            path.push(character);
        }
        if character == '>' {
            open.pop();
        }
    }
    path
}
