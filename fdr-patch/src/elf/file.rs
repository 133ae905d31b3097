//! A file as a whole.

use object::Object;
use object::read::elf::ProgramHeader;

pub type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

/// A file whose instrumentation cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It is no ELF file for x86-64, or is damaged.
    #[error("it is not a sound ELF file for x86-64: {0}")]
    NotElf(String),
    /// Its sleds come from a compiler that is too old or too new.
    #[error("its sled table has version {0}, not 2; rebuild it with `fdr cc`")]
    SledVersion(u8),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Error::NotElf(error.to_string())
    }
}

/// Whether it is an executable that runs without the dynamic linker.
pub fn is_static(elf: &Elf<'_>) -> bool {
    let mut headers = elf.elf_program_headers().iter();
    elf.entry() != 0 && !headers.any(|header| header.p_type(elf.endian()) == object::elf::PT_INTERP)
}

/// Whether the loader writes into its code.
pub fn has_text_relocations(elf: &Elf<'_>) -> bool {
    const DF_TEXTREL: u64 = 4;
    let endian = elf.endian();
    let tables = elf
        .elf_program_headers()
        .iter()
        .filter_map(|header| header.dynamic(endian, elf.data()).ok()?);
    tables.flatten().any(|entry| match entry.d_tag.get(endian) {
        object::elf::DT_FLAGS => entry.d_val.get(endian) & DF_TEXTREL != 0,
        tag => tag == object::elf::DT_TEXTREL,
    })
}

/// Whether Go's toolchain has made it.
pub fn is_go(elf: &Elf<'_>) -> bool {
    [".go.buildinfo", ".note.go.buildid", ".gopclntab"]
        .iter()
        .any(|name| elf.section_by_name(name).is_some())
}
