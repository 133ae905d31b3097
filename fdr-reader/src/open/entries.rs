//! Gives the functions that a recording has left to line counters the counts of their entries.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::lines::measured::Entry;
use crate::lines::{gcc, llvm};
use crate::model::{
    Caveat, CaveatKind, Compiler, Counted, Function, FunctionIndex, Object, Options,
};

pub(super) fn count(
    functions: &mut Vec<Function>,
    counted: &Counted,
    options: &Options,
    caveats: &mut Vec<Caveat>,
) {
    let mut left = FxHashMap::<Arc<Object>, Vec<FunctionIndex>>::default();
    for function in functions.iter().filter(|function| function.is_left_to_lines) {
        left.entry(function.object.clone()).or_default().push(function.index);
    }
    for own in &counted.objects {
        let Some((object, indices)) = left.get_key_value(&own.object) else { continue };
        let entries = match own.compiler {
            Compiler::Gcc => gcc::entries(own),
            Compiler::Llvm => llvm::entries(own, options),
        };
        match entries {
            Ok(entries) => give(functions, object, indices, entries, !counted.is_lower_bound),
            Err(error) => {
                caveats.push(Caveat::new(CaveatKind::Symbols, format!("no counts, and {error}")))
            }
        }
    }
}

/// `parse` for `parse.constprop.0`.
fn original(symbol: &str) -> &str {
    // Rust's older symbols have `..` for `::`.
    let is_suffix =
        |&at: &usize| !symbol[..at].ends_with('.') && !symbol[at + 1..].starts_with('.');
    symbol.match_indices('.').map(|(at, _)| at).find(is_suffix).map_or(symbol, |at| &symbol[..at])
}

/// An entry that no function with a sled has the symbol of was always inlined, and becomes a new function.
fn give(
    functions: &mut Vec<Function>,
    object: &Arc<Object>,
    left: &[FunctionIndex],
    entries: Vec<Entry>,
    has_all_counts: bool,
) {
    let mut by_symbol = FxHashMap::<String, Vec<FunctionIndex>>::default();
    for &index in left.iter().rev() {
        by_symbol.entry(original(&functions[index.get()].symbol).into()).or_default().push(index);
    }
    for entry in entries {
        let copies = by_symbol.get_mut(&entry.symbol).map(|copies| (copies.pop(), &copies[..]));
        let (own, others) = copies.unwrap_or_default();
        for other in others {
            // The first has the calls of all, unless another entry comes for this one.
            (functions[other.get()].calls, functions[other.get()].exact) = (0, true);
        }
        let index = own.unwrap_or_else(|| {
            let index = FunctionIndex(functions.len() as u32);
            functions
                .push(Function { index, ..Function::new(object.clone(), u32::MAX, "".into()) });
            index
        });
        let function = &mut functions[index.get()];
        function.symbol = entry.symbol.into();
        function.location = Some(entry.location);
        function.calls = entry.calls;
        function.exact = has_all_counts && entry.is_balanced;
    }
}
