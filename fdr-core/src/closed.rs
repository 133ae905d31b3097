//! The framing of a closed log: a header, then blocks up to an End block.
//!
//! Checksums are left to the caller, as is finding the way back after damage.

use zerocopy::FromBytes;

use crate::block::{BlockHeader, BlockKind};
use crate::buffer::{BufferHeader, MAX_SLOT_SIZE};
use crate::header::Header;
use crate::table::End;
use crate::word::{MetaKind, Word};

/// How far from the start of its header a log's first block lies.
pub fn first_block(header: &Header) -> u64 {
    u64::from(header.len.get()).next_multiple_of(8).max(size_of::<Header>() as u64)
}

/// Whether a buffer's header is sound. `len` is the buffer's length once expanded.
pub fn is_buffer(header: &BufferHeader, len: u32) -> bool {
    let lengths = size_of::<BufferHeader>()..=MAX_SLOT_SIZE;
    // The low byte of a metadata record holds its kind.
    let new_buffer = Word::meta(MetaKind::NEW_BUFFER, 0, 0);
    lengths.contains(&(header.block.len.get() as usize))
        && lengths.contains(&(len as usize))
        && header.word.bits() as u8 == new_buffer.bits() as u8
}

/// What `block`, with its prefix, holds if it is an End block.
pub fn end(block: &[u8]) -> Option<End> {
    let (header, body) = BlockHeader::ref_from_prefix(block).ok()?;
    if header.kind != BlockKind::END {
        return None;
    }
    let (end, _) = End::read_from_prefix(body).ok()?;
    Some(end)
}

/// What a [`Splitter`] finds.
#[derive(Debug)]
pub enum Item<'a> {
    /// The header.
    Header(&'a Header),
    /// The header of a buffer that is not compressed, and its records.
    Buffer(&'a BufferHeader, &'a [u8]),
    /// The End block.
    End(End),
    /// Any other block.
    Other,
}

/// The bytes where a block should start are no block's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the log is damaged")
    }
}

impl std::error::Error for Damaged {}

/// Splits one closed log whose bytes come in order, in pieces of any size.
///
/// If it is drained after each piece, it holds that piece and at most one block.
#[derive(Debug, Default)]
pub struct Splitter {
    bytes: Vec<u8>,
    /// Where the next item starts. After a long header, that may lie beyond `bytes`.
    start: usize,
    has_header: bool,
}

impl Splitter {
    /// Takes the next bytes of the log.
    pub fn push(&mut self, bytes: &[u8]) {
        let used = self.start.min(self.bytes.len());
        self.bytes.drain(..used);
        self.start -= used;
        self.bytes.extend_from_slice(bytes);
    }

    /// The next item, or `None` if it has not all come.
    pub fn pop(&mut self) -> Result<Option<Item<'_>>, Damaged> {
        let rest = self.bytes.get(self.start..).unwrap_or_default();
        if !self.has_header {
            let Ok((header, _)) = Header::ref_from_prefix(rest) else { return Ok(None) };
            self.has_header = true;
            self.start += first_block(header) as usize;
            return Ok(Some(Item::Header(header)));
        }
        let Ok((prefix, _)) = BlockHeader::ref_from_prefix(rest) else { return Ok(None) };
        if !prefix.is_plausible() {
            return Err(Damaged);
        }
        let Some(block) = rest.get(..prefix.len.get() as usize) else { return Ok(None) };
        self.start += block.len();
        if prefix.kind == BlockKind::BUFFER
            && prefix.flags & BlockHeader::COMPRESSED == 0
            && let Ok((buffer, _)) = BufferHeader::ref_from_prefix(block)
            && is_buffer(buffer, prefix.len.get())
        {
            return Ok(Some(Item::Buffer(buffer, &block[BufferHeader::RECORDS_OFFSET..])));
        }
        Ok(Some(end(block).map_or(Item::Other, Item::End)))
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;
    use crate::block::sealed;

    fn log() -> Vec<u8> {
        let mut header = Header::new_zeroed();
        header.len.set(4096);
        let mut log = header.as_bytes().to_vec();
        log.resize(4096, 0xff);
        let mut buffer = BufferHeader::new_zeroed();
        buffer.word = Word::meta(MetaKind::NEW_BUFFER, 80, 0);
        log.extend(sealed(BlockKind::BUFFER, &[&buffer.as_bytes()[size_of::<BlockHeader>()..]]));
        log.extend(sealed(BlockKind(99), &[b"unknown"]));
        log.extend(sealed(BlockKind::END, &[End::default().as_bytes()]));
        log
    }

    #[test]
    fn pieces_of_any_size_give_the_same_items() {
        for size in [1, 7, 300, 10_000] {
            let mut splitter = Splitter::default();
            let mut found = Vec::new();
            for piece in log().chunks(size) {
                splitter.push(piece);
                while let Some(item) = splitter.pop().unwrap() {
                    found.push(match item {
                        Item::Header(_) => "header",
                        Item::Buffer(..) => "buffer",
                        Item::End(_) => "end",
                        Item::Other => "other",
                    });
                }
            }
            assert_eq!(found, ["header", "buffer", "other", "end"], "{size}");
        }
    }

    #[test]
    fn zeros_in_place_of_a_block_are_damage() {
        let mut splitter = Splitter::default();
        splitter.push(&[0; 512]);
        assert!(matches!(splitter.pop(), Ok(Some(Item::Header(_)))));
        assert!(matches!(splitter.pop(), Err(Damaged)));
    }
}
