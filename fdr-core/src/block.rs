//! The length prefix in front of every buffer and table.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// What a block holds. Readers skip kinds that they do not know, and copies keep them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(transparent)]
pub struct BlockKind(pub u8);

impl BlockKind {
    /// One thread's records: a [`BufferHeader`](crate::buffer::BufferHeader) and words.
    pub const BUFFER: Self = Self(1);
    /// A [`Program`](crate::table::Program).
    pub const PROGRAM: Self = Self(2);
    /// An [`Object`](crate::table::Object) with its functions.
    pub const OBJECT: Self = Self(3);
    /// [`Counters`](crate::table::Counters) to add.
    pub const COUNTERS: Self = Self(4);
    /// [`Counters`](crate::table::Counters) to subtract.
    pub const BASELINE: Self = Self(5);
    /// A [`Switch`](crate::table::Switch).
    pub const SWITCH: Self = Self(6);
    /// A [`Notice`](crate::table::Notice).
    pub const NOTICE: Self = Self(7);
    /// A [`Trigger`](crate::table::Trigger).
    pub const TRIGGER: Self = Self(8);
    /// The [`End`](crate::table::End) of a closed recording.
    pub const END: Self = Self(9);
    /// A [`Stack`](crate::table::Stack) with its frames.
    pub const STACK: Self = Self(10);
    /// When the threads were off their cores. This kind and the next three are rewritten in a live log.
    pub const WAITS: Self = Self(11);
    /// What has become of the threads and the processes.
    pub const LIVES: Self = Self(12);
    /// The calls that were open when each buffer began.
    pub const CALLERS: Self = Self(13);
    /// The sums over the whole run.
    pub const RUN: Self = Self(14);
    /// What the budget has seen: which functions call those that it has turned off.
    pub const BUDGET: Self = Self(15);
    /// Whose the line counters of an object are.
    pub const LINES: Self = Self(16);
    /// Line counts to add.
    pub const LINE_COUNTS: Self = Self(17);
    /// Line counts to subtract.
    pub const LINE_BASELINE: Self = Self(18);
    /// Async calls that have begun and not ended.
    pub const PENDING: Self = Self(19);
    /// The line counts that forked children had behind them.
    pub const LINE_FORKS: Self = Self(20);
    /// The coarse clock, of a recording that has one.
    pub const CLOCK: Self = Self(21);
    /// Kinds from here up are private to the writer and never reach a closed log.
    pub const FIRST_PRIVATE: Self = Self(128);
}

/// The first 16 bytes of a block.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BlockHeader {
    /// The block's bytes, this header included: a multiple of 8. A live buffer's commit word.
    pub len: U32,
    /// In a buffer, the bytes of `len` that do not stand for an event. Otherwise zero.
    pub overhead: U32,
    /// [`BlockHeader::MARK`], by which a reader finds the next block after damage.
    pub mark: [u8; 2],
    /// What follows.
    pub kind: BlockKind,
    /// [`BlockHeader::SEALED`] and the other flags.
    pub flags: u8,
    /// If sealed, the CRC-32 of the block without these four bytes.
    pub checksum: U32,
}

const _: () = assert!(size_of::<BlockHeader>() == 16);

impl BlockHeader {
    /// The value of `mark`.
    pub const MARK: [u8; 2] = [0xfd, 0xb1];
    /// `checksum` is set.
    pub const SEALED: u8 = 1;
    /// In a slot of the ring, another buffer follows this one.
    pub const CONTINUED: u8 = 2;
    /// The records after the buffer's header are compressed.
    pub const COMPRESSED: u8 = 4;

    /// The header of an unsealed block of `len` bytes.
    pub fn new(kind: BlockKind, len: u32) -> Self {
        BlockHeader {
            len: len.into(),
            overhead: U32::ZERO,
            mark: Self::MARK,
            kind,
            flags: 0,
            checksum: U32::ZERO,
        }
    }

    /// Whether the mark is there and the length could be a block's.
    pub fn is_plausible(&self) -> bool {
        let len = self.len.get() as usize;
        self.mark == Self::MARK && len >= size_of::<Self>() && len.is_multiple_of(8)
    }

    /// The entries, exits and custom events in a buffer.
    pub fn events(&self) -> u64 {
        u64::from(self.len.get().saturating_sub(self.overhead.get()) / 8)
    }

    /// Sets the checksum over this header and `body`, the rest of the block. Signal-safe.
    pub fn seal(&mut self, body: &[u8]) {
        self.flags = self.flags & !Self::CONTINUED | Self::SEALED;
        self.checksum.set(self.checksum_with(body));
    }

    /// Whether the block is sealed and `body`, the rest of it, is as it was then.
    pub fn verifies(&self, body: &[u8]) -> bool {
        self.flags & Self::SEALED != 0 && self.checksum.get() == self.checksum_with(body)
    }

    fn checksum_with(&self, body: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)]);
        hasher.update(body);
        hasher.finalize()
    }
}

/// Builds a sealed block from the pieces of its body, padded to a multiple of 8 bytes.
///
/// # Panics
///
/// If the block would be 4 GiB or more.
pub fn sealed(kind: BlockKind, pieces: &[&[u8]]) -> Vec<u8> {
    let mut block = vec![0; size_of::<BlockHeader>()];
    for piece in pieces {
        block.extend_from_slice(piece);
    }
    block.resize(block.len().next_multiple_of(8), 0);
    let len = u32::try_from(block.len()).expect("a block is under 4 GiB");
    let mut header = BlockHeader::new(kind, len);
    let (front, body) = block.split_at_mut(size_of::<BlockHeader>());
    header.seal(body);
    front.copy_from_slice(header.as_bytes());
    block
}
