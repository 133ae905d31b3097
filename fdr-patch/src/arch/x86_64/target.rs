//! The constants of the target.

use object::elf;

pub const MACHINE: elf::Machine = elf::EM_X86_64;
/// The relocation that adds the object's bias.
pub const RELATIVE: elf::RelocationType = elf::R_X86_64_RELATIVE;
/// The one that calls a resolver.
pub const RESOLVED: elf::RelocationType = elf::R_X86_64_IRELATIVE;
/// The file name of glibc's loader.
pub const GLIBC_LOADER: &[u8] = b"ld-linux-x86-64.so.2";
/// How far a direct jump or call leads, either way.
pub const REACH: usize = i32::MAX as usize;
/// The length of an entry, exit or tail sled.
pub const SLED_LEN: usize = 11;
/// What a sled's address must be a multiple of, for one store to turn it on.
pub const SLED_ALIGNMENT: u64 = 2;
