//! Looks a function up in the loaded objects' own tables, without the loader's main lock or any allocation.

use std::ffi::CStr;
use std::ops::ControlFlow;

use fdr_writer::interface::system::loaded::{self, Headers};
use object::elf::{self, Dyn64, Sym64};

type Endian = object::LittleEndian;

/// The address of the first definition of `name` in an object other than libfdr's.
pub fn elsewhere(name: &[u8]) -> Option<usize> {
    loaded::visit(|object| {
        if object.holds(elsewhere as *const () as usize) {
            return ControlFlow::Continue(());
        }
        // SAFETY: the loader keeps the object while we look, and has checked its tables.
        unsafe { find(object, name) }.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    })
}

/// # Safety
///
/// The object's dynamic section and the tables that it names must be sound.
unsafe fn find(object: &Headers<'_>, name: &[u8]) -> Option<usize> {
    let endian = Endian::default();
    let entries: &[Dyn64<Endian>] =
        object::pod::slice_from_all_bytes(object.contents(libc::PT_DYNAMIC).next()?.0).ok()?;
    let table = |tag| {
        let address =
            entries.iter().find(|entry| entry.d_tag.get(endian) == tag)?.d_val.get(endian);
        // glibc relocates these addresses, unless the section is read-only. musl never does.
        let address = address as usize;
        [address, address.wrapping_add(object.bias)].into_iter().find(|&at| object.holds(at))
    };
    let (symbols, strings) =
        (table(elf::DT_SYMTAB)? as *const Sym64<Endian>, table(elf::DT_STRTAB)?);
    let defined_at = |index: u32| {
        // SAFETY: the index comes from the object's hash table, and a symbol's name is a C string.
        let (symbol, own_name) = unsafe {
            let symbol = &*symbols.add(index as usize);
            (symbol, CStr::from_ptr((strings + symbol.st_name.get(endian) as usize) as _))
        };
        let is_it = own_name.to_bytes() == name && symbol.st_shndx.get(endian) != elf::SHN_UNDEF;
        is_it.then(|| object.bias.wrapping_add(symbol.st_value.get(endian) as usize))
    };
    // SAFETY: each read is of a word of a hash table, which its own header places.
    let word =
        |table: usize, index: u32| unsafe { (table as *const u32).add(index as usize).read() };
    let Some(hashes) = table(elf::DT_GNU_HASH) else {
        return (0..word(table(elf::DT_HASH)?, 1)).find_map(defined_at);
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
