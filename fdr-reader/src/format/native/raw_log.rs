//! Where the blocks of one log lie, and how much of it is missing.

use std::fmt;

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::BufferHeader;
use fdr_core::closed;
use fdr_core::copy::{self, Treatment};
use fdr_core::header::Header;
use zerocopy::{FromBytes, IntoBytes};

use crate::io::Input;
use crate::model::{Caveat, CaveatKind};

/// Where a block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockRef {
    /// The number of its input.
    pub input: u32,
    pub len: u32,
    pub offset: u64,
}

/// Where a buffer lies, and what its header says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferRef {
    pub block: BlockRef,
    pub ticks: u64,
    /// `CLOCK_MONOTONIC` at `ticks`.
    pub monotonic: u64,
    pub thread: u32,
    pub sequence: u32,
    /// Its length without compression.
    pub size: u32,
    /// The index of its [`RawLog`], once [`Files::buffers`](crate::format::Files::buffers) has given it.
    pub log: u32,
}

/// The first bytes of a block, as they would be in a compressed buffer.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Front {
    pub header: BufferHeader,
    expanded_len: [u8; 4],
}

/// One header and its blocks: a whole recording, or one of its dumps or snapshots.
pub(crate) struct RawLog {
    /// With the End block's totals.
    pub header: Header,
    /// The number of its input.
    pub input: u32,
    /// The blocks other than buffers that a copy keeps, of known kinds or not.
    pub tables: Vec<(BlockKind, BlockRef)>,
    pub buffers: Vec<BufferRef>,
    /// Buffers may be missing.
    pub lost_buffers: bool,
    /// Tables may be missing.
    pub lost_tables: bool,
    /// Processes were writing it when it was read.
    pub is_running: bool,
    pub caveats: Vec<Caveat>,
}

impl RawLog {
    pub(super) fn new(header: Header, input: u32) -> Self {
        RawLog {
            header,
            input,
            tables: Vec::new(),
            buffers: Vec::new(),
            lost_buffers: false,
            lost_tables: false,
            is_running: false,
            caveats: Vec::new(),
        }
    }

    pub fn is_live(&self) -> bool {
        self.header.layout == Header::LIVE
    }

    /// Its tables of one kind.
    pub fn tables_of(&self, kind: BlockKind) -> impl Iterator<Item = BlockRef> {
        self.tables.iter().filter(move |(own, _)| *own == kind).map(|(_, block)| *block)
    }

    /// Notes a block if it is a table.
    pub(super) fn add_table(&mut self, kind: BlockKind, block: BlockRef) {
        if matches!(copy::treatment(kind), Treatment::Keep | Treatment::Sum) {
            self.tables.push((kind, block));
        }
    }

    /// Notes the buffer that starts with `front`. Gives false if it is not sound.
    pub(super) fn add_buffer(&mut self, front: &Front, block: BlockRef) -> bool {
        let is_compressed = front.header.block.flags & BlockHeader::COMPRESSED != 0;
        let size = if is_compressed { u32::from_le_bytes(front.expanded_len) } else { block.len };
        if !closed::is_buffer(&front.header, size) {
            return false;
        }
        let start = &front.header.start;
        self.buffers.push(BufferRef {
            block,
            ticks: start.ticks.get(),
            monotonic: start.monotonic.get(),
            thread: start.thread.get(),
            sequence: start.sequence.get(),
            size,
            log: 0,
        });
        true
    }

    /// Whether one of its buffers must have a checksum: all do but those of a live ring.
    pub fn has_sealed(&self, buffer: BlockRef) -> bool {
        let saved = self.header.stream_offset.get();
        !self.is_live() || saved != 0 && buffer.input == self.input && buffer.offset >= saved
    }

    /// Adds a caveat that starts with the file's path.
    pub(super) fn warn(&mut self, kind: CaveatKind, input: &Input, what: impl fmt::Display) {
        self.caveats.push(Caveat::new(kind, format!("{} {what}", input.path.display())));
    }
}
