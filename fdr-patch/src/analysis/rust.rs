//! What the symbols and the code of a Rust program tell of its async functions and of its panics.

use std::collections::HashMap;

use fdr_core::names::{around_closure, demangle};
use fdr_core::table::Function;
use fdr_writer::interface::sources::StatePlace;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::arch::code::Code;
use crate::arch::{RELATIVE, coroutine};
use crate::elf::contents::{Extents, Pointers};
use crate::elf::{Elf, symbols};

/// The function that calls the panic hook, as versions of the standard library name it.
const PANIC_FUNCTIONS: [&str; 2] =
    ["std::panicking::panic_with_hook", "std::panicking::rust_panic_with_hook"];
/// The one that a coroutine calls if it is resumed after its end.
const RESUMED: &str = "core::panicking::panic_const::panic_const_async_fn_resumed";

/// Whether rustc has compiled some of a file. Stripping leaves the note.
pub fn is_rust(elf: &Elf<'_>) -> bool {
    let note = elf.section_by_name(".comment").and_then(|section| section.data().ok());
    String::from_utf8_lossy(note.unwrap_or_default()).contains("rustc version")
}

/// The addresses of the functions with one of these names. All have `word` in their symbols.
fn addresses_of(named: &Elf<'_>, word: &str, names: &[&str]) -> Vec<u64> {
    let is_it = |symbol: &str| symbol.contains(word) && names.contains(&&*demangle(symbol));
    let found = symbols::all(named).filter(|(_, symbol)| str::from_utf8(symbol).is_ok_and(is_it));
    found.map(|(address, _)| address).collect()
}

/// The address of the function through which all panics go, if `named` has its symbol.
pub fn panic_function(named: &Elf<'_>) -> Option<u64> {
    addresses_of(named, "panic_with_hook", &PANIC_FUNCTIONS).first().copied()
}

/// The async functions and blocks among some functions, by the indices of those.
#[derive(Default)]
pub struct Coroutines {
    /// The functions that resume them, in order.
    pub states: Vec<(usize, StatePlace)>,
    /// What the log is to say of those, and of the functions that do nothing but make them.
    pub flags: Vec<(usize, u32)>,
}

/// The slots that the loader fills with the address of `memcpy`.
fn copiers(elf: &Elf<'_>) -> Vec<u64> {
    let is_memcpy = |target| match (target, elf.dynamic_symbol_table()) {
        (RelocationTarget::Symbol(index), Some(table)) => {
            table.symbol_by_index(index).is_ok_and(|symbol| symbol.name() == Ok("memcpy"))
        }
        _ => false,
    };
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    relocations
        .filter(|(_, relocation)| is_memcpy(relocation.target()))
        .map(|(slot, _)| slot)
        .collect()
}

/// Finds those among the functions at `addresses`. `named` is the file with the symbols.
pub fn coroutines(elf: &Elf<'_>, named: &Elf<'_>, addresses: &[u64]) -> Coroutines {
    let mut found = Coroutines::default();
    let panics = addresses_of(named, "async_fn_resumed", &[RESUMED]);
    if panics.is_empty() {
        return found;
    }
    let (mut code, pointers) = (Code::new(elf), Pointers::new(elf, RELATIVE));
    let extents = Extents::new(elf);
    let symbols: Vec<_> =
        symbols::names(named, addresses).into_iter().map(String::from_utf8_lossy).collect();
    // The coroutines in each function that is no closure, by what tells them from their siblings.
    let mut inside = HashMap::<String, Vec<(String, usize)>>::new();
    for (index, (symbol, &address)) in symbols.iter().zip(addresses).enumerate() {
        let is_closure = symbol.starts_with("_RNC") || symbol.contains("closure");
        if is_closure
            && let Some(place) = coroutine::state_place(&mut code, &pointers, address, &panics)
            && let Some(own) = extents.around(address)
            && coroutine::stores_state_last(&mut code, own, place)
            && let Some((around, number)) = around_closure(&demangle(symbol))
        {
            found.states.push((index, place));
            found.flags.push((index, Function::ASYNC));
            if around_closure(around).is_none() {
                inside.entry(around.into()).or_default().push((number.into(), index));
            }
        }
    }
    // Instances of a generic function may have one name.
    inside.retain(|_, own| own.iter().all(|(number, _)| *number == own[0].0));
    found.flags.extend(inside.values().flatten().map(|&(_, index)| (index, Function::ASYNC_BODY)));

    let copiers = copiers(elf);

    for (index, (symbol, &address)) in symbols.iter().zip(addresses).enumerate() {
        if inside.contains_key(&*demangle(symbol))
            && extents
                .around(address)
                .is_some_and(|own| coroutine::only_moves(&mut code, own, &copiers))
        {
            found.flags.push((index, Function::HIDDEN));
        }
    }
    found
}
