//! A buffer while its thread appends to it. Everything here is signal-safe.
//!
//! Only that thread writes to it, so its own loads order nothing. Others copy it up to the length in
//! its commit word, whose store is the one step by which a record comes to exist.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::record::{EndReason, MetaKind, Records, Word};
use zerocopy::IntoBytes;

use super::shared::{self, Shared};
use crate::abi::Bytes;

pub const HEADER_LEN: usize = size_of::<BufferHeader>();

/// A [`BufferHeader`] that a thread is appending after.
#[repr(C)]
pub struct LiveBuffer {
    /// The length, and in the high half the overhead.
    pub commit: AtomicU64,
    kind: AtomicU64,
    pub limit: AtomicU32,
    pub time_high: AtomicU32,
    pub stack_base: AtomicU64,
    generation: AtomicU64,
    word: AtomicU64,
    start: [AtomicU64; size_of::<NewBuffer>() / 8],
}

// SAFETY: every field is an atomic.
unsafe impl Shared for LiveBuffer {}

const _: () = assert!(size_of::<LiveBuffer>() == HEADER_LEN);
const _: () = assert!(offset_of!(LiveBuffer, generation) == 8 * fdr_core::slot::GENERATION_WORD);

/// The buffer of a thread that has none. Nothing fits in it.
pub static FULL_BUFFER: LiveBuffer = LiveBuffer {
    commit: AtomicU64::new(0),
    kind: AtomicU64::new(0),
    limit: AtomicU32::new(0),
    time_high: AtomicU32::new(0),
    stack_base: AtomicU64::new(0),
    generation: AtomicU64::new(0),
    word: AtomicU64::new(0),
    start: [const { AtomicU64::new(0) }; size_of::<NewBuffer>() / 8],
};

impl LiveBuffer {
    /// What to add to a commit word for `bytes` more, of which `events` records are events.
    pub const fn growth(bytes: usize, events: usize) -> u64 {
        ((bytes - 8 * events) << 32 | bytes) as u64
    }

    /// Writes and commits the header.
    ///
    /// # Safety
    ///
    /// The `room` bytes from its address on must be the caller's, in a mapping whose provenance is exposed.
    pub unsafe fn begin(&self, start: &NewBuffer, room: usize) {
        let [_, kind]: [u64; 2] = zerocopy::transmute!(BlockHeader::new(BlockKind::BUFFER, 0));
        self.kind.store(kind, Relaxed);
        // The last word is kept free for EOB.
        self.limit.store((room - 8) as u32, Relaxed);
        self.time_high.store((start.ticks.get() >> 32) as u32, Relaxed);
        self.stack_base.store(start.stack_base.get(), Relaxed);
        let word = Word::meta(MetaKind::NEW_BUFFER, size_of::<NewBuffer>(), 0);
        self.word.store(word.bits(), Relaxed);
        shared::store_bytes(&self.start, start.as_bytes());
        // Pairs with the load of the length in `slot::buffers`.
        self.commit.store(Self::growth(HEADER_LEN, 0), Release);
    }

    /// The committed words, with the header, and the free one after them. Nothing once it is closed.
    pub fn words(&self) -> Option<(&[AtomicU64], &AtomicU64)> {
        let len = self.commit.load(Relaxed) as u32;
        if !(HEADER_LEN as u32..=self.limit.load(Relaxed)).contains(&len) {
            return None;
        }
        let first = std::ptr::with_exposed_provenance(&raw const *self as usize);
        // SAFETY: `begin` has set the limit one word short of the room that it was promised.
        let words = unsafe { std::slice::from_raw_parts(first, len as usize / 8 + 1) };
        let (free, committed) = words.split_last()?;
        Some((committed, free))
    }

    /// Whether `bytes` more fit, given its commit word.
    #[inline]
    pub fn has_room(&self, commit: u64, bytes: usize) -> bool {
        commit as u32 as usize + bytes <= self.limit.load(Relaxed) as usize
    }

    /// Changes the thread's name in an open buffer.
    pub fn rename(&self, name: &[u8; 32]) {
        if self.words().is_some() {
            shared::store_bytes(&self.start[offset_of!(NewBuffer, name) / 8..], name);
        }
    }

    /// Writes EOB. The caller is the buffer's thread, with signals blocked.
    pub fn close(&self, reason: EndReason) {
        let Some((_, free)) = self.words() else { return };
        free.store(Word::meta(MetaKind::END_OF_BUFFER, 0, reason.0.into()).bits(), Relaxed);
        self.limit.store(0, Relaxed);
        // Pairs with the load of the length in `slot::buffers`.
        self.commit.store(self.commit.load(Relaxed) + Self::growth(8, 0), Release);
    }
}

/// The records in the words of a buffer.
///
/// # Safety
///
/// The caller must hold its slot, and not append while the result lives.
pub unsafe fn records(words: &[AtomicU64]) -> Records<'_> {
    // SAFETY: only the holder writes to a slot.
    let bytes = unsafe { shared::frozen(words) };
    Records::new(bytes.get(BufferHeader::RECORDS_OFFSET..).unwrap_or_default())
}

/// Records that Rust has prepared for one buffer, for the machine code to commit.
#[repr(C)]
pub struct Pending<'a> {
    /// The buffer that the thread must still hold.
    pub buffer: &'a LiveBuffer,
    /// The commit word that it must still have.
    pub before: u64,
    /// Its commit word with these records.
    pub after: u64,
    /// Whole words.
    pub head: Bytes<'a>,
    /// Bytes to follow them, padded with zeros to a whole word.
    pub tail: Bytes<'a>,
}
