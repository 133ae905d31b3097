//! Copies buffers out of a live ring while their threads go on writing.
//!
//! A slot holds one buffer, or several if short threads shared it. Below its length a buffer changes
//! in two ways only: the whole slot is recycled, which changes the slot's generation first; or its
//! thread takes back trailing records, which happens only if the header has a `min_duration`.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use zerocopy::{FromBytes, IntoBytes};

use crate::block::{BlockHeader, BlockKind};
use crate::buffer::{BufferHeader, Cursor};
use crate::primitive::{AtomicU64, fence};
use crate::record::{MetaKind, Record, Records};

const HEADER_WORDS: usize = size_of::<BufferHeader>() / 8;

/// The index of a slot's generation among its words.
pub const GENERATION_WORD: usize =
    (offset_of!(BufferHeader, cursor) + offset_of!(Cursor, generation)) / 8;

/// A relaxed load and a fence make an acquire load that is also sound on a read-only mapping.
fn acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Ordering::Relaxed);
    // Pairs with the writer's release stores of a buffer's length and of its CONTINUED flag.
    fence(Ordering::Acquire);
    value
}

/// The buffers in a slot, each with its committed words. Never allocates or panics.
///
/// Unless the caller holds the slot, what this gives counts only if the generation stays the same.
pub fn buffers(slot: &[AtomicU64]) -> impl Iterator<Item = (BlockHeader, &[AtomicU64])> {
    let mut rest = slot;
    std::iter::from_fn(move || {
        let [commit, kind, ..] = rest else { return None };
        // The flags are read first: once CONTINUED is set, the length is final.
        let flags = acquire(kind);
        let commit = acquire(commit);
        let header: BlockHeader = zerocopy::transmute!([commit, flags]);
        let (words, after) = rest.split_at_checked(header.len.get() as usize / 8)?;
        rest = if header.flags & BlockHeader::CONTINUED == 0 { &[] } else { after };
        let sound = header.is_plausible()
            && header.kind == BlockKind::BUFFER
            && words.len() >= HEADER_WORDS;
        sound.then_some((header, words))
    })
    .fuse()
}

/// What `read` gives, unless the slot is recycled meanwhile.
#[doc(hidden)]
pub fn unless_recycled<T>(slot: &[AtomicU64], read: impl FnOnce() -> T) -> Option<T> {
    let generation = slot.get(GENERATION_WORD)?;
    // Pairs with the store in `recycle`.
    let before = acquire(generation);
    let value = read();
    // Pairs with the fence in `recycle`, as in `copy`.
    fence(Ordering::Acquire);
    (generation.load(Ordering::Relaxed) == before).then_some(value)
}

/// Appends the slot's buffers to `out` as unsealed blocks, with their cursors zeroed.
///
/// Returns false, and leaves `out` as it was, if the slot was recycled meanwhile. `takes_back` says
/// whether the recording has a `min_duration`. The slot may be mapped read-only.
pub fn copy(slot: &[AtomicU64], takes_back: bool, out: &mut Vec<u64>) -> bool {
    let Some(generation) = slot.get(GENERATION_WORD) else { return true };
    // Pairs with the store in `recycle`.
    let before = acquire(generation);
    let original_len = out.len();
    for (mut header, words) in buffers(slot) {
        let start = out.len();
        // The compiler unrolls no loop over atomics.
        let (lines, rest) = words.as_chunks::<8>();
        out.extend(
            lines.iter().flat_map(|line| line.each_ref().map(|word| word.load(Ordering::Relaxed))),
        );
        out.extend(rest.iter().map(|word| word.load(Ordering::Relaxed)));
        if takes_back {
            header = settled_prefix(header, words, &out[start..]);
            out.truncate(start + header.len.get() as usize / 8);
        }
        header.flags = 0;
        let front = &mut out[start..].as_mut_bytes()[..BufferHeader::RECORDS_OFFSET];
        front.fill(0);
        front[..size_of::<BlockHeader>()].copy_from_slice(header.as_bytes());
    }
    // Pairs with the fence in `recycle`: if any word above came from the slot's next use, the load
    // below sees the new generation.
    fence(Ordering::Acquire);
    let intact = generation.load(Ordering::Relaxed) == before;
    if !intact {
        out.truncate(original_len);
    }
    intact
}

/// Empties a slot that the caller holds, so that a [`copy`] under way fails. Never allocates or panics.
#[doc(hidden)]
pub fn recycle(slot: &[AtomicU64]) {
    let (Some(commit), Some(generation)) = (slot.first(), slot.get(GENERATION_WORD)) else {
        return;
    };
    commit.store(0, Ordering::Relaxed);
    // A copier that sees this generation sees the slot empty, by its first load in `copy`.
    generation.store(generation.load(Ordering::Relaxed).wrapping_add(1), Ordering::Release);
    // Pairs with the last fence in `copy`: one that sees what follows sees the generation.
    fence(Ordering::Release);
}

/// The header of the longest prefix of `copied` that the buffer held at one instant.
///
/// A record that is written anew has a later time, so words that read the same before and after a
/// load of the length were all there at that load.
fn settled_prefix(mut header: BlockHeader, words: &[AtomicU64], copied: &[u64]) -> BlockHeader {
    // Keeps the first copy's loads before the load of the length; pairs with the writer's commit.
    fence(Ordering::Acquire);
    let committed = acquire(&words[0]) as u32 as usize / 8;
    let again = words.iter().zip(copied).take(committed).skip(HEADER_WORDS);
    let same = HEADER_WORDS
        + again.take_while(|(word, copy)| word.load(Ordering::Relaxed) == **copy).count();

    let bytes = &copied[..same].as_bytes()[BufferHeader::RECORDS_OFFSET..];
    let mut records = Records::new(bytes);
    let mut events = 0;
    let mut left = bytes.len();
    while let Some(Ok(record)) = records.next() {
        events += u32::from(!matches!(record, Record::Meta(meta) if meta.kind != MetaKind::EVENT));
        left = records.rest().len();
    }
    let len = (same * 8 - left).max(size_of::<BufferHeader>()) as u32;
    header.len.set(len);
    header.overhead.set(len.saturating_sub(8 * events));
    header
}

/// Splits what [`copy`] gave into its blocks.
pub fn blocks(mut copied: &mut [u64]) -> impl Iterator<Item = &mut [u8]> {
    std::iter::from_fn(move || {
        let (header, _) = BlockHeader::read_from_prefix(copied.as_bytes()).ok()?;
        let words = (header.len.get() as usize / 8).max(1);
        Some(copied.split_off_mut(..words)?.as_mut_bytes())
    })
}
