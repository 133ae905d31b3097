//! The bytes of XRay's logs in all versions; [`fdr_core::xray`] writes the latest.
//! XRay leaves garbage in unused bytes.
//!
//! In FDR mode a function record is a `u32` with the action in bits 1 to 3 and the id above, then a
//! `u32` of ticks since the last record. A metadata record has 16 bytes, the first of them odd.

use fdr_core::record::CallKind;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct FileHeader {
    pub version: U16,
    pub kind: U16,
    /// Bit 0: the clock's rate is constant. Bit 1: it never stops.
    pub flags: U32,
    pub ticks_per_second: U64,
    /// In FDR mode, the size of a full buffer.
    pub capacity: U64,
    /// Unused by XRay.
    pub writer: [u8; 8],
}

const _: () = assert!(size_of::<FileHeader>() == 32);

impl FileHeader {
    pub const FDR: u16 = 1;
}

/// Whether a file that starts so has the version and the type of an XRay log.
pub(crate) fn recognizes(start: &[u8]) -> bool {
    matches!(start, [1..=5, 0, 1, 0, ..] | [1..=3, 0, 0, 0, ..])
}

/// The little-endian number in `len` bytes at `at`.
#[inline]
pub(super) fn field(record: &[u8], at: usize, len: usize) -> u64 {
    u64::from_le_bytes(fdr_core::nul_padded(&record[at..at + len]))
}

const ENTER: u8 = 0;
const EXIT: u8 = 1;
const TAIL_EXIT: u8 = 2;
const ENTER_WITH_ARGUMENT: u8 = 3;

/// What a function record with this action stands for.
pub(super) fn call_kind(action: u8) -> Option<CallKind> {
    match action {
        ENTER | ENTER_WITH_ARGUMENT => Some(CallKind::Entry),
        EXIT => Some(CallKind::Exit),
        TAIL_EXIT => Some(CallKind::Tail),
        _ => None,
    }
}

/// How far up a function record's id lies.
pub(super) const ID_SHIFT: u32 = 4;
pub(super) const METADATA_LEN: usize = 16;

/// `i32` thread @1.
pub(super) const NEW_BUFFER: u8 = 0x01;
/// Version 1 only.
pub(super) const END_OF_BUFFER: u8 = 0x03;
/// `u16` CPU @1, `u64` time @3.
pub(super) const NEW_CPU: u8 = 0x05;
/// `u64` time @1.
pub(super) const TSC_WRAP: u8 = 0x07;
/// `i64` seconds @1, `i32` microseconds @9.
pub(super) const WALL_TIME: u8 = 0x09;
/// `i32` size @1; @5 an `i32` of ticks since the last record, or before version 5 a `u64` time.
pub(super) const CUSTOM_EVENT: u8 = 0x0b;
/// `u64` value @1.
pub(super) const CALL_ARGUMENT: u8 = 0x0d;
/// `u64` @1: the buffer's bytes after this record.
pub(super) const BUFFER_EXTENTS: u8 = 0x0f;
/// As a custom event of version 5, and `u16` type @9.
pub(super) const TYPED_EVENT: u8 = 0x11;
/// `i32` process @1.
pub(super) const PID: u8 = 0x13;

/// The custom event with which fdr starts a thread when it writes several. It is no event of the
/// program, and reading drops it.
pub(crate) const START_EVENT: &[u8] = b"fdr: start of log";
