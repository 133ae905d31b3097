//! Looks a function up in the loaded objects' own tables, without the loader's main lock or any allocation.

use std::ops::ControlFlow;

use fdr_writer::interface::system::loaded::{self, Headers};
use object::elf;

use super::tables::Tables;

fn first(name: &[u8], is_own: bool) -> Option<usize> {
    loaded::visit(|object| {
        if object.holds(first as *const () as usize) != is_own {
            return ControlFlow::Continue(());
        }
        find(object, name).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    })
}

/// The address of the first definition of `name` in an object other than libfdr's.
pub fn elsewhere(name: &[u8]) -> Option<usize> {
    first(name, false)
}

/// That of libfdr's own, which its code cannot name if another comes first.
pub fn own(name: &[u8]) -> Option<usize> {
    first(name, true)
}

fn find(object: &Headers<'_>, name: &[u8]) -> Option<usize> {
    let tables = Tables::of(object)?;
    let defined_at = |index: u32| {
        // SAFETY: the index comes from the object's hash table.
        let (own_name, address) = unsafe { tables.symbol(index) };
        if own_name.to_bytes() == name { address } else { None }
    };
    // SAFETY: each read is of a word of a hash table, which its own header places.
    let word =
        |table: usize, index: u32| unsafe { (table as *const u32).add(index as usize).read() };
    let Some(hashes) = tables.address(elf::DT_GNU_HASH) else {
        return (0..word(tables.address(elf::DT_HASH)?, 1)).find_map(defined_at);
    };
    // Four words of header, a Bloom filter, the buckets, and the chains.
    let [buckets, first_symbol, filter_words] = [0, 1, 2].map(|index| word(hashes, index));
    let first_bucket = 4 + 2 * filter_words;
    let mut index = word(hashes, first_bucket + elf::gnu_hash(name).checked_rem(buckets)?);
    while index != 0 {
        if let Some(address) = defined_at(index) {
            return Some(address);
        }
        let is_last = word(hashes, first_bucket + buckets + index - first_symbol) & 1 != 0;
        index = if is_last { 0 } else { index + 1 };
    }
    None
}
