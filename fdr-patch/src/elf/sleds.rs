//! Finds the sled map in a file.

use fdr_core::sled_map::{self, OtherVersion, Sled};
use object::{Object, ObjectSection};

use super::contents::Contents;
use super::file::{Elf, Error};

/// The map as it lies in a file.
pub struct Map<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Map<'a> {
    pub fn of(elf: &Elf<'a>) -> Option<Map<'a>> {
        let section = elf.section_by_name(sled_map::SECTION)?;
        Some(Map { address: section.address(), bytes: section.data().ok()? })
    }

    /// The sleds, less those of kinds that we do not know.
    pub fn sleds(&self) -> Result<Vec<Sled>, Error> {
        sled_map::sleds(self.address, self.bytes)
            .map_err(|OtherVersion(own)| Error::SledVersion(own))
    }
}

/// The sleds that lie in the file's code. A linker may keep the entry of code that it has discarded.
pub fn in_code(elf: &Elf<'_>, mut sleds: Vec<Sled>) -> Vec<Sled> {
    let contents = Contents::new(elf);
    sleds.retain(|sled| contents.offset_of_code(sled.address).is_some());
    sleds
}
