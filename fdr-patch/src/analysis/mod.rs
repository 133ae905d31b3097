//! What a file tells of how its program will start, and of where detours can go. Nothing here needs the program to run.

pub mod detours;
pub mod early;
pub mod libc;
pub mod program;
#[cfg(libfdr)]
pub mod rust;
#[cfg(libfdr)]
pub mod signatures;

use object::Object;

use crate::arch;
use crate::elf::{Elf, Error};

/// Parses a file, which must be for the CPU that we know.
pub fn parse(file: &[u8]) -> Result<Elf<'_>, Error> {
    let elf = Elf::parse(file)?;
    if elf.elf_header().e_machine.get(elf.endian()) != arch::MACHINE {
        return Err(Error::NotElf(format!("it is for {:?}", elf.architecture())));
    }
    Ok(elf)
}
