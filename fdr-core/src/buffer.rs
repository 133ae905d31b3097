//! The start of a buffer: its length prefix, the writer's cursor and the NewBuffer record.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::block::BlockHeader;
use crate::word::Word;

/// The smallest slot of a ring.
pub const MIN_SLOT_SIZE: usize = 4 << 10;
/// The largest slot of a ring, and the largest buffer in any log before compression.
pub const MAX_SLOT_SIZE: usize = 1 << 20;

/// Everything in a buffer before its first call record.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BufferHeader {
    /// The length prefix.
    pub block: BlockHeader,
    /// The writer's working state.
    pub cursor: Cursor,
    /// A NewBuffer record's word; its length says where the other records start.
    pub word: Word,
    /// That record's payload.
    pub start: NewBuffer,
}

const _: () = assert!(size_of::<BufferHeader>() == 128);

impl BufferHeader {
    /// Where a buffer's records start, with the NewBuffer record.
    pub const RECORDS_OFFSET: usize = std::mem::offset_of!(Self, word);
}

/// What the append reads on every record, kept in the cache line of the commit word.
///
/// Readers use only `generation`, and only on a live ring. Closed logs hold zeros here.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Cursor {
    /// No record starts at or after this length.
    pub limit: U32,
    /// The high half of the clock that call records now imply.
    pub time_high: U32,
    /// The stack address that call records now count from.
    pub stack_base: U64,
    /// In the first buffer of a slot: changes whenever the slot is recycled.
    pub generation: U64,
}

/// Whose buffer this is, and when it began.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct NewBuffer {
    /// The clock when the buffer began.
    pub ticks: U64,
    /// `CLOCK_MONOTONIC` at `ticks`, in nanoseconds.
    pub monotonic: U64,
    /// The stack address that the first call records count from.
    pub stack_base: U64,
    /// The thread's number, unique in the recording although the system reuses `tid`.
    pub thread: U32,
    /// The thread's buffers count from 0. A gap means that records are missing.
    pub sequence: U32,
    /// The process id.
    pub pid: U32,
    /// The thread id.
    pub tid: U32,
    /// The [`Program`](crate::table::Program) that the process runs.
    pub program: U32,
    /// For the writer's own use.
    pub seat: U32,
    /// The thread's name, padded with zeros.
    pub name: [u8; 32],
}
