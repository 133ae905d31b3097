//! The names of functions.

use object::{Object, ObjectSymbol, SymbolKind};

use super::file::Elf;

/// The address and the name of each function that the file defines.
pub fn all<'a>(elf: &Elf<'a>) -> impl Iterator<Item = (u64, &'a [u8])> {
    (elf.symbols().chain(elf.dynamic_symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .filter_map(|symbol| Some((symbol.address(), symbol.name_bytes().ok()?)))
}

/// The symbols of the functions at `addresses`. Those that the file has none for get an empty one.
pub fn names<'a>(elf: &Elf<'a>, addresses: &[u64]) -> Vec<&'a [u8]> {
    let mut names: Vec<&[u8]> = vec![&[]; addresses.len()];
    let mut order: Vec<(u64, usize)> = addresses.iter().copied().zip(0..).collect();
    order.sort_unstable();
    for (address, name) in all(elf) {
        let first = order.partition_point(|&(known, _)| known < address);
        for &(_, index) in order[first..].iter().take_while(|&&(known, _)| known == address) {
            // Of several names for one function, the shortest is the one that people write.
            if names[index].is_empty() || name.len() < names[index].len() {
                names[index] = name;
            }
        }
    }
    names
}
