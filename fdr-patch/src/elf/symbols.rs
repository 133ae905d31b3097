//! The names of functions.

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::file::Elf;

/// The address and the name of each function that the file defines.
pub fn all<'a>(elf: &Elf<'a>) -> impl Iterator<Item = (u64, &'a [u8])> {
    (elf.symbols().chain(elf.dynamic_symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .filter_map(|symbol| Some((symbol.address(), symbol.name_bytes().ok()?)))
}

/// The symbols of the functions at `addresses`. Those that the file has none for get an empty one.
pub fn names<'a>(elf: &Elf<'a>, addresses: &[u64]) -> Vec<&'a [u8]> {
    let mut shortest =
        FxHashMap::<u64, &[u8]>::with_capacity_and_hasher(addresses.len(), FxBuildHasher);
    for (address, name) in all(elf) {
        let known = shortest.entry(address).or_default();
        // Of several names for one function, the shortest is the one that people write.
        if known.is_empty() || name.len() < known.len() {
            *known = name;
        }
    }
    addresses.iter().map(|address| shortest.get(address).copied().unwrap_or_default()).collect()
}
