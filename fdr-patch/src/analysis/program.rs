//! What matters about a program when it is started with libfdr preloaded.

use fdr_core::lines::{END_SUFFIX, GCC_COUNTERS};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, elf};

use crate::arch;

/// Marks a variable that was set only to get libfdr into a program, as in `_FDR_ADDED_LD_PRELOAD=`.
/// libfdr takes both out of the environment before the program can look.
pub const ADDED: &str = "_FDR_ADDED_";
/// Goes with that for one that had a value, which libfdr puts back, as in `_FDR_WAS_LD_PRELOAD=libx.so`.
pub const WAS: &str = "_FDR_WAS_";
/// What [`Program::has_shared_asan`] needs in `ASAN_OPTIONS`. libfdr also offers it as a default
/// option, which a program's own defaults replace.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";

/// The headers of an executable, as far as they matter to starting it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Program {
    /// It is an ELF file for our CPU, and not a script.
    pub is_executable: bool,
    /// It has sleds, hooks or line counters.
    pub needs_libfdr: bool,
    /// It has macro functions.
    pub has_macro_functions: bool,
    /// It runs without the dynamic linker, so nothing can be preloaded.
    pub is_static: bool,
    /// It has libfdr linked in.
    pub has_libfdr: bool,
    /// It runs with another C library than glibc, such as musl.
    pub has_foreign_libc: bool,
    /// It needs AddressSanitizer as a library, which refuses to start after a preloaded one.
    pub has_shared_asan: bool,
}

impl Program {
    /// Anything but an ELF file for our CPU, such as a script, has none of these.
    pub fn of(file: &[u8]) -> Program {
        Self::read(file).unwrap_or_default()
    }

    fn read(file: &[u8]) -> Option<Program> {
        let endian = LittleEndian;
        let header = elf::FileHeader64::<LittleEndian>::parse(file).ok()?;
        if header.e_machine(endian) != arch::MACHINE {
            return None;
        }
        let mut program = Program { is_executable: true, is_static: true, ..Program::default() };
        for segment in header.program_headers(endian, file).ok()? {
            if let Ok(Some(loader)) = segment.interpreter(endian, file) {
                program.is_static = false;
                program.has_foreign_libc = !loader.ends_with(arch::GLIBC_LOADER);
            }
        }
        let sections = header.sections(endian, file).ok()?;
        for section in sections.iter().filter(|section| section.sh_size(endian) > 0) {
            let name = sections.section_name(endian, section).unwrap_or_default();
            program.needs_libfdr |= name == fdr_core::sled_map::SECTION.as_bytes();
            program.needs_libfdr |=
                name.strip_suffix(END_SUFFIX.as_bytes()) == Some(GCC_COUNTERS.as_bytes());
            program.has_macro_functions |= name == b"linkme_FDR_SITES";
            program.has_libfdr |= name == fdr_core::attach::LIBFDR_SECTION.as_bytes();
        }
        let imports = sections.symbols(endian, file, elf::SHT_DYNSYM).ok()?;
        for import in imports.iter().filter(|symbol| symbol.is_undefined(endian)) {
            let name = imports.symbol_name(endian, import).unwrap_or_default();
            program.needs_libfdr |= name == b"__cyg_profile_func_enter";
            program.has_shared_asan |= name == b"__asan_init";
        }
        Some(program)
    }
}
