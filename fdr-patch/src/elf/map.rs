//! The table of sleds, `xray_instr_map`.

use object::{Object, ObjectSection};

use super::{Elf, Error};

const ENTRY_LEN: usize = 32;

/// What a sled stands at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Entry,
    Exit,
    Tail,
    EntryWithArgument,
    CustomEvent,
    TypedEvent,
}

impl Kind {
    pub fn is_entry(self) -> bool {
        matches!(self, Kind::Entry | Kind::EntryWithArgument)
    }

    pub fn is_exit(self) -> bool {
        matches!(self, Kind::Exit | Kind::Tail)
    }

    pub fn is_event(self) -> bool {
        matches!(self, Kind::CustomEvent | Kind::TypedEvent)
    }
}

/// A place in the code that can be patched.
#[derive(Clone, Copy, Debug)]
pub struct Sled {
    pub address: u64,
    pub function: u64,
    pub kind: Kind,
}

/// The table as it lies in a file.
pub struct Table<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn of(elf: &Elf<'a>) -> Option<Table<'a>> {
        let section = elf.section_by_name("xray_instr_map")?;
        Some(Table { address: section.address(), bytes: section.data().ok()? })
    }

    /// The sleds, less those of kinds that we do not know.
    pub fn sleds(&self) -> Result<Vec<Sled>, Error> {
        use Kind::*;
        let entries = self.bytes.as_chunks::<ENTRY_LEN>().0.iter().zip(0_u64..);
        let sled = |(entry, index): (&[u8; ENTRY_LEN], u64)| {
            // Each address counts from its own field.
            let field = |at: usize| {
                let place = self.address.wrapping_add(index * ENTRY_LEN as u64 + at as u64);
                place.wrapping_add(u64::from_le_bytes(fdr_core::nul_padded(&entry[at..])))
            };
            let kind = *[Entry, Exit, Tail, EntryWithArgument, CustomEvent, TypedEvent]
                .get(usize::from(entry[16]))?;
            match entry[18] {
                2 => Some(Ok(Sled { address: field(0), function: field(8), kind })),
                // A linker may pad between the tables of two object files.
                _ if *entry == [0; ENTRY_LEN] => None,
                version => Some(Err(Error::SledVersion(version))),
            }
        };
        entries.filter_map(sled).collect()
    }
}

/// The sleds of each function, in the order of XRay's ids.
pub fn functions(sleds: &[Sled]) -> impl Iterator<Item = &[Sled]> {
    sleds.chunk_by(|one, next| one.function == next.function)
}

/// Whether a function's calls can be recorded. One without an entry sled has only events.
pub fn has_entry(sleds: &[Sled]) -> bool {
    sleds.iter().any(|sled| sled.kind.is_entry())
}

/// The sleds that lie in the file's code. A linker may keep the entry of code that it has discarded.
pub fn in_code(elf: &Elf<'_>, mut sleds: Vec<Sled>) -> Vec<Sled> {
    let contents = super::contents::Contents::new(elf);
    sleds.retain(|sled| contents.offset_of_code(sled.address).is_some());
    sleds
}
