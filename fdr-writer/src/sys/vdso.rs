//! Finds a function in the vDSO, whose whole file the kernel maps. `dlopen` would call the program's `malloc`.

use std::ffi::CStr;
use std::slice;

use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};

const DYNAMIC_SYMBOLS: u32 = 11;

/// Its address, if the process has a vDSO and that has the function.
pub fn function(name: &CStr) -> Option<usize> {
    // SAFETY: takes and gives a number.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    let at = |offset: u64| std::ptr::with_exposed_provenance::<u8>(start + offset as usize);
    // SAFETY: unless it is zero, that is the address of a sound ELF file, which is constant and never unmapped.
    unsafe {
        let header = at(0).cast::<Elf64_Ehdr>().as_ref()?;
        let sections =
            slice::from_raw_parts(at(header.e_shoff).cast::<Elf64_Shdr>(), header.e_shnum.into());
        let table = sections.iter().find(|section| section.sh_type == DYNAMIC_SYMBOLS)?;
        let names = sections.get(table.sh_link as usize)?.sh_offset;
        let count = table.sh_size as usize / size_of::<Elf64_Sym>();
        let symbols = slice::from_raw_parts(at(table.sh_offset).cast::<Elf64_Sym>(), count);
        let name_of =
            |symbol: &Elf64_Sym| CStr::from_ptr(at(names + u64::from(symbol.st_name)).cast());
        let found = symbols.iter().find(|symbol| name_of(symbol) == name)?;
        Some(at(found.st_value - (table.sh_addr - table.sh_offset)).addr())
    }
}
