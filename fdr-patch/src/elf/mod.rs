//! What an ELF file says about its instrumented functions. Addresses here are the file's own.

pub(crate) mod contents;
#[cfg(feature = "runtime")]
pub(crate) mod early;
pub(crate) mod hooked;
pub(crate) mod map;
pub mod program;
pub(crate) mod symbols;

use object::Object;

pub(crate) type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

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

/// How much of an executable or a shared library fdr can record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instrumentation {
    /// Functions with an entry sled.
    pub sled_functions: usize,
    /// Their entry, exit and tail sleds.
    pub call_sleds: usize,
    /// Sleds of custom and typed events.
    pub event_sleds: usize,
    /// Functions built with `-finstrument-functions`.
    pub hooked_functions: usize,
}

pub(crate) fn parse(file: &[u8]) -> Result<Elf<'_>, Error> {
    let elf = Elf::parse(file)?;
    match elf.architecture() {
        object::Architecture::X86_64 => Ok(elf),
        other => Err(Error::NotElf(format!("it is for {other:?}"))),
    }
}

/// Whether it is an executable that runs without the dynamic linker.
#[cfg(feature = "runtime")]
pub(crate) fn is_static(elf: &Elf<'_>) -> bool {
    use object::read::elf::ProgramHeader;
    let mut headers = elf.elf_program_headers().iter();
    elf.entry() != 0 && !headers.any(|header| header.p_type(elf.endian()) == object::elf::PT_INTERP)
}

/// The symbols of a linked file's functions that have sleds and cannot be patched safely, each with
/// its reason. A function without a symbol goes by its address.
pub fn left_alone(file: &[u8]) -> Result<Vec<(String, fdr_core::Reason)>, Error> {
    let elf = parse(file)?;
    let sleds = map::Table::of(&elf).map(|table| table.sleds()).transpose()?.unwrap_or_default();
    let sleds = map::in_code(&elf, sleds);
    let plans = crate::arch::plan::plans(&elf, &sleds);
    let (addresses, reasons): (Vec<u64>, Vec<_>) = (map::functions(&sleds).zip(plans))
        .filter_map(|(own, plan)| Some((own[0].function, plan.err()?)))
        .unzip();
    let name = |(symbol, address): (&[u8], u64)| match symbol {
        [] => format!("{address:#x}"),
        symbol => String::from_utf8_lossy(symbol).into_owned(),
    };
    Ok(symbols::names(&elf, &addresses).into_iter().zip(addresses).map(name).zip(reasons).collect())
}

/// Says what is instrumented in a linked file, given its bytes.
pub fn inspect(file: &[u8]) -> Result<Instrumentation, Error> {
    let elf = parse(file)?;
    let sleds = map::Table::of(&elf).map(|table| table.sleds()).transpose()?.unwrap_or_default();
    let event_sleds = sleds.iter().filter(|sled| sled.kind.is_event()).count();
    Ok(Instrumentation {
        sled_functions: map::functions(&sleds).filter(|sleds| map::has_entry(sleds)).count(),
        call_sleds: sleds.len() - event_sleds,
        event_sleds,
        hooked_functions: hooked::functions(&elf).len(),
    })
}
