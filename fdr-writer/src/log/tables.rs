//! The blocks outside the ring, which are added and never moved or freed.
//!
//! A block is claimed by setting the zero length at the end of the tables. It is then its claimer's, who
//! publishes it by setting its kind. A process killed in between leaves a block that others step over.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::table::Span;
use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::mapped::Mapped;
use crate::append::shared;
use crate::arch::PAGE;

/// The options' text.
pub const CONFIG: BlockKind = BlockKind::FIRST_PRIVATE;
/// A switch from outside with its glob, for objects that are loaded later.
pub const OUTSIDE_SWITCH: BlockKind = BlockKind(CONFIG.0 + 1);
/// A rewritten block that has been outgrown, or a Switch block that is being used again.
pub const SPARE: BlockKind = BlockKind(CONFIG.0 + 2);
/// The file grows by this much at a time.
const GROWTH: usize = 256 << 10;

/// A block of the tables.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// From the start of the tables.
    pub offset: usize,
    pub kind: BlockKind,
    header: &'a [AtomicU64; 2],
    pub body: &'a [AtomicU64],
}

impl Block<'_> {
    /// Makes the block and all that was stored in its body visible.
    pub fn publish(&self) {
        self.publish_as(self.kind);
    }

    /// The same, as a block of another kind.
    pub(super) fn publish_as(&self, kind: BlockKind) {
        let [_, kind]: [u64; 2] = zerocopy::transmute!(BlockHeader::new(kind, 0));
        // Pairs with the load of this word in `Tables::at`.
        self.header[1].store(kind, Release);
    }

    /// Whether its claimer has published it.
    pub fn is_published(&self) -> bool {
        self.kind.0 != 0
    }

    /// A sealed copy. It can be large, and is made at the exit of a program that may have run out of memory.
    pub fn sealed(self) -> io::Result<Vec<u64>> {
        let mut words = Vec::new();
        words.try_reserve_exact(self.header.len() + self.body.len())?;
        words.extend(self.header.iter().chain(self.body).map(|word| word.load(Relaxed)));
        let mut header = BlockHeader::new(self.kind, size_of_val(&words[..]) as u32);
        let (front, body) = words.split_at_mut(self.header.len());
        header.seal(body.as_bytes());
        front.as_mut_bytes().copy_from_slice(header.as_bytes());
        Ok(words)
    }

    /// A copy of a span of the body: empty if it is not inside.
    pub fn span(&self, span: Span) -> Vec<u8> {
        let start = span.offset.get() as usize;
        let len = span.len.get() as usize;
        let words = self.body.get(start / 8..(start + len).div_ceil(8)).unwrap_or_default();
        let bytes = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        bytes.skip(start % 8).take(len).collect()
    }

    /// The fixed part of the body.
    pub fn front<T: FromBytes + IntoBytes>(&self) -> T {
        shared::load(self.body)
    }

    /// What [`Tables::add_text`] put there.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.span(self.front())).into_owned()
    }
}

/// The span of `len` bytes that follow a `T`.
pub fn span_after<T>(len: usize) -> Span {
    Span { offset: (size_of::<T>() as u32).into(), len: (len as u32).into() }
}

/// A log's tables. Every method is signal-safe.
#[derive(Clone, Copy)]
pub struct Tables<'a>(pub(super) &'a Mapped);

impl<'a> Tables<'a> {
    /// The words that can be touched.
    pub(super) fn words(self) -> &'a [AtomicU64] {
        let geometry = &self.0.geometry;
        // Pairs with the update in `allocate_until`.
        let allocated = self.0.control().tables.allocated.load(Acquire) as usize;
        self.0.mapping.slice(geometry.tables(), allocated.min(geometry.tables_len) / 8)
    }

    /// Gives the file its blocks between two offsets of the tables.
    fn allocate(self, start: usize, end: usize) -> io::Result<()> {
        let Mapped { backing, geometry, mapping, .. } = self.0;
        if backing.id().is_none() {
            return Ok(());
        }
        let offset = geometry.tables() + start;
        backing.open()?.allocate(offset as u64, (end - start) as u64, mapping.addresses().start)
    }

    fn allocate_until(self, needed: usize) -> io::Result<()> {
        let allocated = size_of_val(self.words());
        if needed > self.0.geometry.tables_len {
            return Err(Errno::FBIG.into());
        }
        if needed <= allocated {
            return Ok(());
        }
        let mut end = needed.next_multiple_of(GROWTH).min(self.0.geometry.tables_len);
        if self.allocate(allocated, end).is_err() {
            end = needed.next_multiple_of(PAGE);
            self.allocate(allocated, end)?;
        }
        // Pairs with the load in `words`.
        self.0.control().tables.allocated.fetch_max(end as u64, Release);
        Ok(())
    }

    /// Claims a block with a body of zeros, for the caller to fill and publish.
    pub fn claim(self, kind: BlockKind, body_len: usize) -> io::Result<Block<'a>> {
        let len = size_of::<BlockHeader>() + body_len.min(u32::MAX as usize).next_multiple_of(8);
        let tail = &self.0.control().tables.tail;
        // Only a hint: the exchange below decides.
        let mut offset = tail.load(Relaxed) as u32 as usize / 8 * 8;
        loop {
            self.allocate_until(offset + len)?;
            let words = self.words().get(offset / 8..(offset + len) / 8).unwrap_or_default();
            let (header, body) = words.split_first_chunk().ok_or(Errno::FBIG)?;
            let [length, _] = header;
            // Pairs with the same exchange of other claimers, and the load in `at`.
            match length.compare_exchange(0, len as u64, AcqRel, Acquire) {
                Ok(_) => {
                    tail.fetch_max((offset + len) as u64, Relaxed);
                    return Ok(Block { offset, kind, header, body });
                }
                Err(taken) => offset += (taken as u32 as usize / 8).max(1) * 8,
            }
        }
    }

    /// Adds a block made of a fixed part, whose size is a multiple of 8, and bytes.
    pub fn add<T: IntoBytes + Immutable>(
        self,
        kind: BlockKind,
        front: &T,
        rest: &[u8],
    ) -> io::Result<Block<'a>> {
        let block = self.claim(kind, size_of::<T>() + rest.len())?;
        shared::store_bytes(block.body, front.as_bytes());
        shared::store_bytes(block.body.get(size_of::<T>() / 8..).unwrap_or_default(), rest);
        block.publish();
        Ok(block)
    }

    /// Adds a block that holds a text, as a Notice does.
    pub(super) fn add_text(self, kind: BlockKind, text: &[u8]) -> io::Result<()> {
        self.add(kind, &span_after::<Span>(text.len()), text).map(drop)
    }

    /// The block at an offset, published or not.
    pub(super) fn at(self, offset: usize) -> Option<Block<'a>> {
        let (header, rest) = self.words().get(offset / 8..)?.split_first_chunk()?;
        let [length, kind] = header;
        // These pair with the exchange in `claim` and the store in `Block::publish`.
        let prefix: BlockHeader = zerocopy::transmute!([length.load(Acquire), kind.load(Acquire)]);
        let body = rest.get(..(prefix.len.get() as usize / 8).checked_sub(header.len())?)?;
        Some(Block { offset, kind: prefix.kind, header, body })
    }

    /// Every published block.
    pub fn all(self) -> impl Iterator<Item = Block<'a>> {
        let next = move |block: &Block<'a>| {
            self.at(block.offset + size_of::<BlockHeader>() + size_of_val(block.body))
        };
        std::iter::successors(self.at(0), next).filter(Block::is_published)
    }

    /// The blocks of one kind.
    pub fn of_kind(self, kind: BlockKind) -> impl Iterator<Item = Block<'a>> {
        self.all().filter(move |block| block.kind == kind)
    }
}
