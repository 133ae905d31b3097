//! The compilers' line counters: the sections that hold them in a program, and their blocks in a log.
//!
//! A Lines block says whose the counters of one object are. LineCounts and LineBaseline blocks hold the
//! numbers, and name it by its key.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::table::Span;

/// Where the assembler step gathers gcc's counters.
pub const GCC_COUNTERS: &str = "fdr_gcov_counters";
/// Where gcc is told to list its compilation units.
pub const GCC_UNITS: &str = "fdr_gcov_info";
/// Where LLVM keeps its counters.
pub const LLVM_COUNTERS: &str = "__llvm_prf_cnts";
/// A section of counters is followed by one with this after its name, on a page of its own.
pub const END_SUFFIX: &str = "_end";
/// The first word of such a section, as it is loaded.
pub const END_MARK: u64 = u64::from_le_bytes(*b"fdrlines");

/// The line counters that one compiler has put into an executable or a library.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Lines {
    /// Tells it from the other Lines blocks of its recording, unless they are copies.
    pub key: U64,
    /// [`Lines::GCC`] or [`Lines::LLVM`].
    pub compiler: U32,
    /// The number of counters.
    pub counters: U32,
    /// The file's absolute path.
    pub path: Span,
    /// Its GNU build id, or nothing.
    pub build_id: Span,
    /// Its size when it was loaded.
    pub file_size: U64,
    /// Its modification time then, in nanoseconds since 1970.
    pub modified: U64,
    /// The [`Unit`] entries.
    pub units: Span,
    /// The [`Function`] entries, unit after unit.
    pub functions: Span,
}

impl Lines {
    /// gcc's counters of arcs.
    pub const GCC: u32 = 1;
    /// The counters of clang and rustc.
    pub const LLVM: u32 = 2;
}

/// What the compiler's own runtime would write one file for.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Unit {
    /// The version of that file's format.
    pub version: U32,
    /// The number of its functions.
    pub functions: U32,
    /// gcc's stamp of the compilation.
    pub stamp: U32,
    /// gcc's checksum of it.
    pub checksum: U32,
    /// For gcc, the path of the `.gcda` file. For LLVM, the functions' names as it has packed them.
    pub text: Span,
}

/// The counters of one function.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Function {
    /// gcc's number for it, or LLVM's hash of its name.
    pub name: U64,
    /// gcc's checksums of its lines and, in the high half, of its graph; or LLVM's hash of its structure.
    pub hash: U64,
    /// The index of its first counter.
    pub first: U32,
    /// The number of its counters.
    pub counters: U32,
}

/// The start of a LineCounts, a LineBaseline or a LineForks block.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct LineCounts {
    /// That of the Lines block.
    pub key: U64,
    /// A `u64` for each counter.
    pub counts: Span,
    /// How many processes have counted here, and have not been seen to stop in good order.
    pub unfinished: U64,
    /// The writer's own.
    pub owner: U64,
}

const _: () = {
    assert!(size_of::<Lines>() == 64);
    assert!(size_of::<Unit>() == 24);
    assert!(size_of::<Function>() == 24);
    assert!(size_of::<LineCounts>() == 32);
};
