//! The tables by which the loader binds a loaded object, as they lie in memory.

use std::ffi::CStr;

use fdr_writer::interface::system::loaded::Headers;
use object::elf::{self, Dyn64, Rela64, Sym64};

type Endian = object::LittleEndian;
const ENDIAN: Endian = object::LittleEndian;

pub struct Tables<'a> {
    object: &'a Headers<'a>,
    entries: &'a [Dyn64<Endian>],
    symbols: usize,
    strings: usize,
}

impl<'a> Tables<'a> {
    /// The loader has checked them, and keeps the object meanwhile.
    pub fn of(object: &'a Headers<'a>) -> Option<Tables<'a>> {
        let (bytes, _) = object.contents(libc::PT_DYNAMIC).next()?;
        let entries = object::pod::slice_from_all_bytes(bytes).ok()?;
        let tables = Tables { object, entries, symbols: 0, strings: 0 };
        let (symbols, strings) = (tables.address(elf::DT_SYMTAB)?, tables.address(elf::DT_STRTAB)?);
        Some(Tables { symbols, strings, ..tables })
    }

    fn value(&self, tag: elf::DynamicTag) -> Option<usize> {
        let entry = self.entries.iter().find(|entry| entry.d_tag.get(ENDIAN) == tag)?;
        Some(entry.d_val.get(ENDIAN) as usize)
    }

    /// Where the table with this tag is.
    pub fn address(&self, tag: elf::DynamicTag) -> Option<usize> {
        // glibc relocates these addresses, unless the section is read-only. musl never does.
        let address = self.value(tag)?;
        let candidates = [address, address.wrapping_add(self.object.bias)];
        candidates.into_iter().find(|&at| self.object.holds(at))
    }

    /// A symbol's name, and its address if the object defines it.
    ///
    /// # Safety
    ///
    /// The index must come from one of the object's tables.
    pub unsafe fn symbol(&self, index: u32) -> (&'a CStr, Option<usize>) {
        // SAFETY: the caller's promise, and a symbol's name is a C string.
        let (symbol, name) = unsafe {
            let symbol = &*(self.symbols as *const Sym64<Endian>).add(index as usize);
            (symbol, CStr::from_ptr((self.strings + symbol.st_name.get(ENDIAN) as usize) as _))
        };
        let address = self.object.bias.wrapping_add(symbol.st_value.get(ENDIAN) as usize);
        (name, (symbol.st_shndx.get(ENDIAN) != elf::SHN_UNDEF).then_some(address))
    }

    /// The address of each slot that the loader binds to a function, with that function's name.
    pub fn slots(&self) -> impl Iterator<Item = (usize, &'a CStr)> {
        let table = |tag, len_tag| {
            let count = self.value(len_tag)? / size_of::<Rela64<Endian>>();
            // SAFETY: the dynamic section says that this many are there.
            Some(unsafe {
                std::slice::from_raw_parts(self.address(tag)? as *const Rela64<Endian>, count)
            })
        };
        // Those that only add the bias come first, and are most.
        let relative = self.value(elf::DT_RELACOUNT).unwrap_or(0);
        let of_data = table(elf::DT_RELA, elf::DT_RELASZ).and_then(|all| all.get(relative..));
        let all = of_data.into_iter().chain(table(elf::DT_JMPREL, elf::DT_PLTRELSZ)).flatten();
        all.filter(|one| crate::arch::BINDING.contains(&one.r_type(ENDIAN, false))).map(|one| {
            // SAFETY: the index comes from a relocation.
            let (name, _) = unsafe { self.symbol(one.r_sym(ENDIAN, false)) };
            (self.object.bias.wrapping_add(one.r_offset.get(ENDIAN) as usize), name)
        })
    }
}
