//! The names of instrumented functions, which go into the log so that reading it needs no binary.

use std::collections::HashSet;

use fdr_core::names::demangle;
use fdr_core::table::Function;
use fdr_writer::__internal::FunctionInfo;
use object::{Object, ObjectSymbol, SymbolKind};

use super::Elf;

/// The item that `#[instrument]` puts inside each function, whose symbol therefore names it.
const SITE: &str = "__fdr_site";

/// Describes the functions at `addresses`. Those that the file has no symbol for get no name.
pub fn describe<'a>(elf: &Elf<'a>, addresses: &[u64]) -> Vec<FunctionInfo<'a>> {
    let mut functions: Vec<_> = addresses
        .iter()
        .map(|&address| FunctionInfo { address, ..FunctionInfo::default() })
        .collect();
    let mut order: Vec<(u64, usize)> = addresses.iter().copied().zip(0..).collect();
    order.sort_unstable();

    let is_rust = elf.sections().any(|section| {
        object::ObjectSection::name(&section).is_ok_and(|name| name.contains("FDR_SITES"))
    });
    let mut marked = HashSet::new();
    for symbol in elf
        .symbols()
        .chain(elf.dynamic_symbols())
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
    {
        let Ok(name) = symbol.name() else { continue };
        let first = order.partition_point(|&(address, _)| address < symbol.address());
        for &(_, index) in
            order[first..].iter().take_while(|&&(address, _)| address == symbol.address())
        {
            // Of several names for one function, the shortest is the one that people write.
            let known = &mut functions[index].name;
            if known.is_empty() || name.len() < known.len() {
                *known = name.as_bytes();
            }
        }
        if is_rust && name.contains(SITE) {
            let path = path(name);
            let parent = path.strip_suffix(SITE).and_then(|parent| parent.strip_suffix("::"));
            // In an `async fn`, the item's parent is the closure that is the function's body.
            let function = parent
                .and_then(|parent| parent.rsplit_once("::"))
                .filter(|(_, last)| last.starts_with('{') && last.contains("closure"));
            marked.extend(
                parent.into_iter().chain(function.map(|(function, _)| function)).map(str::to_owned),
            );
        }
    }
    // A macro function is recorded by its macro, and its sled would count it twice.
    for function in functions.iter_mut().filter(|_| is_rust) {
        let name = String::from_utf8_lossy(function.name);
        if name.contains("fdr_writer")
            || name.contains("__fdr_")
            || !marked.is_empty() && marked.contains(&path(&name))
        {
            function.flags |= Function::HIDDEN;
        }
    }
    functions
}

/// A Rust symbol's path without the generic arguments that the newer mangling scheme puts in it.
fn path(symbol: &str) -> String {
    let name = demangle(symbol).replace("->", "").replace("::<", "<");
    // One entry for each open bracket: whether it holds arguments, and not a qualified type.
    let (mut open, mut path) = (Vec::new(), String::new());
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
