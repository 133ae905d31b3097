//! An object's functions as they go into the log, so that reading it needs no binary.

use std::collections::HashSet;

use fdr_core::names::{around_closure, demangle};
use fdr_core::table::Function;
use fdr_writer::interface::sources::FunctionInfo;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::analysis::early;
use crate::analysis::rust::Coroutines;
use crate::arch::reach;
use crate::elf::{Elf, symbols};

/// The item that `#[instrument]` puts inside each function, whose symbol therefore names it.
const MACRO_ITEM: &str = "__fdr_site";
/// The one that it puts inside each async function.
const TASK_ITEM: &str = "__FDR_TASK";
/// The ends of the names of the functions of `tracing` inside which a span is entered and left.
const SPAN_PLUMBING: [&str; 7] =
    ["::enter", "::entered", "::do_enter", "::on_enter", "::exit", "::do_exit", "::on_exit"];

/// Describes the functions at `addresses`. Those that may have run before they could be patched, which is
/// all of them if the object was found late, have counts that are lower bounds.
///
/// `named` is the file with the symbols: the object's own, or its debug file.
pub fn functions<'a>(
    elf: &Elf<'a>,
    named: &Elf<'a>,
    addresses: &[u64],
    is_late: bool,
    coroutines: &Coroutines,
) -> Vec<FunctionInfo<'a>> {
    let names = symbols::names(named, addresses);
    let early = reach::from(elf, early::entries(elf, addresses, &names));
    let mut functions = Vec::with_capacity(addresses.len());
    for (&address, name) in addresses.iter().zip(names) {
        let flags = if is_late || early.contains(&address) { Function::INEXACT } else { 0 };
        functions.push(FunctionInfo { address, name, flags, ..FunctionInfo::default() });
    }
    for &(index, flags) in &coroutines.flags {
        functions[index].flags |= flags;
    }
    if has_writer(elf) {
        hide_macro_functions(named, &mut functions);
    }
    functions
}

/// Whether a Rust program links fdr-writer.
pub fn has_writer(elf: &Elf<'_>) -> bool {
    elf.sections().any(|section| section.name().is_ok_and(|name| name.contains("FDR_SITES")))
}

/// A macro function is recorded by its macro, and its sled would count it twice.
fn hide_macro_functions(elf: &Elf<'_>, functions: &mut [FunctionInfo<'_>]) {
    let (mut macro_functions, mut async_functions) = (HashSet::new(), HashSet::new());
    let names = symbols::all(elf).filter_map(|(_, name)| str::from_utf8(name).ok());
    for name in names.filter(|name| name.contains(MACRO_ITEM)) {
        let path = path(name);
        let parent = path.strip_suffix(MACRO_ITEM).and_then(|parent| parent.strip_suffix("::"));
        let Some(parent) = parent else { continue };
        macro_functions.insert(parent.to_owned());
        // In an `async fn`, the item's parent may be the closure that is the function's body.
        if let Some((function, _)) = around_closure(parent) {
            macro_functions.insert(function.to_owned());
            async_functions.insert(parent.to_owned());
        }
    }
    for name in elf
        .symbols()
        .filter_map(|symbol| symbol.name().ok())
        .filter(|name| name.contains(TASK_ITEM))
    {
        async_functions.extend(path(name).rsplit_once("::").map(|(parent, _)| parent.to_owned()));
    }
    let has_layer =
        symbols::all(elf).any(|(_, name)| String::from_utf8_lossy(name).contains("fdr_tracing"));
    for function in functions {
        let name = String::from_utf8_lossy(function.name);
        let is_macro_function = || {
            let path = path(&name);
            let is_body = |(around, _): (&str, &str)| async_functions.contains(around);
            macro_functions.contains(&path)
                || function.flags & Function::ASYNC != 0
                    && around_closure(&path).is_some_and(is_body)
        };
        if name.contains("fdr_writer")
            || name.contains("__fdr_")
            || !macro_functions.is_empty() && is_macro_function()
            || has_layer && is_span_plumbing(&name)
        {
            function.flags |= Function::HIDDEN;
        }
    }
}

/// Whether a function is the layer's, or one in which a span begins or ends, so that neither would lie inside the other.
fn is_span_plumbing(symbol: &str) -> bool {
    if !symbol.contains("tracing") {
        return false;
    }
    let name = demangle(symbol);
    // Another crate's function may have the layer's type among its generic arguments.
    path(symbol).contains("fdr_tracing")
        || name.contains("tracing::span::Entered")
        || SPAN_PLUMBING.iter().any(|end| name.ends_with(end))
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
