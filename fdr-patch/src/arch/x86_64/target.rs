//! The constants of the target.

use std::ops::RangeInclusive;

use object::elf;

use crate::elf::unwinding::FrameRule;

pub const MACHINE: elf::Machine = elf::EM_X86_64;
/// The relocation that adds the object's bias.
pub const RELATIVE: elf::RelocationType = elf::R_X86_64_RELATIVE;
/// The one that calls a resolver.
pub const RESOLVED: elf::RelocationType = elf::R_X86_64_IRELATIVE;
/// Those that bind a function's slot, for a call and for its address.
pub const BINDING: [elf::RelocationType; 2] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];
/// The file name of glibc's loader.
pub const GLIBC_LOADER: &[u8] = b"ld-linux-x86-64.so.2";
/// How far a direct jump or call leads, either way.
pub const REACH: usize = i32::MAX as usize;
/// The length of an entry, exit or tail sled.
pub const SLED_LEN: usize = 11;
/// What a sled's address must be a multiple of, for one store to turn it on.
pub const SLED_ALIGNMENT: u64 = 2;
/// The address of the frame at a function's first instruction.
pub const AT_CALL: FrameRule = FrameRule { register: gimli::X86_64::RSP, offset: 8 };
/// The length of a jump that reaches a stub.
pub const JUMP_LEN: u64 = 5;
/// The most bytes that a detour overwrites in one place: those of a call through a variable.
pub const LONGEST_SITE: usize = 6;
/// The length of a jump that reaches only [`SHORT_REACH`] from its own start.
pub const SHORT_JUMP_LEN: u64 = 2;
pub const SHORT_REACH: RangeInclusive<i64> = -126..=129;
/// Other cores fetch code in aligned blocks of at least this size, so they see one store inside a block
/// whole or not at all.
pub const FETCH_BLOCK: u64 = 32;
