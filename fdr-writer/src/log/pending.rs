//! The list of async calls that have begun and not ended, which outlasts the ring's records of them.
//!
//! It is a hash table in Pending blocks, each twice as large as the one before. A call takes a place when its first
//! poll leaves it unfinished, so one that never waits costs nothing here. One exchange decides who has a place, and
//! only the thread that polls the call writes to it.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use fdr_core::Ticks;
use fdr_core::block::{self, BlockHeader, BlockKind};
use fdr_core::tasks::{Pending, PendingCall};
use zerocopy::IntoBytes;

use super::mapped::Mapped;
use super::tables::Tables;
use crate::append::shared;

const WORDS: usize = size_of::<PendingCall>() / 8;
/// The places of the first block.
const FEWEST: usize = 256;
/// How many places of each block a call tries.
const PROBES: usize = 32;
/// The number in a place that is taken and holds no call.
const RESERVED: u64 = u64::MAX;

const fn word(offset: usize) -> usize {
    offset / 8
}

/// One call's place.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    words: &'a [AtomicU64; WORDS],
}

/// All of these are signal-safe, and only for whoever has the place.
impl Place<'_> {
    /// The one at an address, unless that is zero.
    ///
    /// # Safety
    ///
    /// It must be the address of a place, which stays mapped while the result lives.
    #[inline(always)]
    pub unsafe fn at(address: usize) -> Option<Self> {
        let words = std::ptr::with_exposed_provenance::<[AtomicU64; WORDS]>(address);
        // SAFETY: the caller's promise.
        Some(Place { words: unsafe { words.as_ref() }? })
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.words.as_ptr().expose_provenance()
    }

    #[inline(always)]
    pub fn show(self, mut call: PendingCall) {
        call.check = call.check().into();
        let words: [u64; WORDS] = zerocopy::transmute!(call);
        for (shared, word) in self.words.iter().zip(&words) {
            // A reader goes by the check, so nothing is ordered.
            shared.store(*word, Relaxed);
        }
    }

    /// Says when its call's last poll has ended, or with zero that one is under way.
    #[inline]
    pub fn show_since(self, since: Ticks) {
        self.words[word(std::mem::offset_of!(PendingCall, since))].store(since.0, Relaxed);
    }

    /// Takes its call off the list, and keeps the place.
    #[inline]
    pub fn reserve(self) {
        self.words[0].store(RESERVED, Relaxed);
    }

    #[inline]
    pub fn release(self) {
        // Pairs with the exchange in `take_from`.
        self.words[0].store(0, Release);
    }

    fn take_from(self, number: u64) -> bool {
        // Pairs with the store in `release`, so the last holder's stores come before the next one's.
        self.words[0].load(Relaxed) == number
            && self.words[0].compare_exchange(number, RESERVED, Acquire, Relaxed).is_ok()
    }

    fn call(self) -> Option<PendingCall> {
        Some(shared::load(self.words)).filter(PendingCall::is_sound)
    }
}

/// A log's pending calls.
#[derive(Clone, Copy)]
pub struct PendingCalls<'a>(pub(super) &'a Mapped);

impl<'a> PendingCalls<'a> {
    /// The place at an index, in words from the start of the tables.
    fn place(self, index: usize) -> Option<Place<'a>> {
        Some(Place { words: Tables(self.0).words().get(index..)?.first_chunk()? })
    }

    /// The address up to which places may lie now. Signal-safe.
    pub fn end(self) -> usize {
        Tables(self.0).words().as_ptr_range().end.addr()
    }

    /// The index of each block's first place, and its number of places.
    fn blocks(self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        // Pairs with the exchange in `grow`.
        let firsts =
            self.0.control().pending_blocks.iter().map(|first| first.load(Acquire) as usize);
        firsts
            .enumerate()
            .filter(|&(_, first)| first != 0)
            .map(|(nth, first)| (first, FEWEST << nth))
    }

    /// The places that the call with this number may take.
    fn probes(self, number: u64) -> impl Iterator<Item = Place<'a>> {
        let hash = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        let of_block = move |(first, count): (usize, usize)| {
            (hash..hash + PROBES).map(move |probe| first + (probe & (count - 1)) * WORDS)
        };
        self.blocks().rev().flat_map(of_block).filter_map(move |index| self.place(index))
    }

    /// Takes a free place for the call with this number. Signal-safe.
    pub fn take(self, number: u64) -> Option<Place<'a>> {
        self.probes(number).find(|place| place.take_from(0))
    }

    /// Takes the place of a call whose process `is_gone`. Signal-safe.
    pub fn take_over(self, number: u64, is_gone: impl Fn(u32) -> bool) -> Option<Place<'a>> {
        let takes = |place: &Place<'_>| {
            place
                .call()
                .is_some_and(|call| is_gone(call.pid.get()) && place.take_from(call.number.get()))
        };
        self.probes(number).take(PROBES).find(takes)
    }

    /// Whether no block can be added. Signal-safe.
    pub fn is_full_grown(self) -> bool {
        self.blocks().count() == self.0.control().pending_blocks.len()
    }

    /// Adds a block. Signal-safe.
    pub fn grow(self) -> io::Result<()> {
        let nth = self.blocks().count();
        let Some(first) = self.0.control().pending_blocks.get(nth) else { return Ok(()) };
        let len = size_of::<Pending>() + (FEWEST << nth) * size_of::<PendingCall>();
        let block = Tables(self.0).claim(BlockKind::PENDING, len)?;
        block.publish();
        let index = word(block.offset + size_of::<BlockHeader>() + size_of::<Pending>());
        // Pairs with the loads in `blocks`. If another thread has been faster, this block stays empty.
        let _ = first.compare_exchange(0, index as u32, AcqRel, Acquire);
        Ok(())
    }

    fn places(self) -> impl Iterator<Item = Place<'a>> {
        let indices = |(first, count)| (0..count).map(move |nth: usize| first + nth * WORDS);
        self.blocks().flat_map(indices).filter_map(move |index: usize| self.place(index))
    }

    pub fn all(self) -> impl Iterator<Item = PendingCall> {
        self.places().filter_map(Place::call)
    }

    /// Keeps the calls that an earlier program with this process id has left from being taken for hangs.
    pub fn disarm(self, pid: u32) {
        for place in self.places() {
            if let Some(call) = place.call()
                && call.pid == pid
                && call.patience != 0
                && place.take_from(call.number.get())
            {
                place.show(PendingCall { patience: 0.into(), ..call });
            }
        }
    }

    /// Writes the calls that have begun by `until` as one block, if there has ever been any. `now` is its time.
    pub(super) fn write(self, until: Ticks, now: Ticks, out: &mut dyn Write) -> io::Result<()> {
        if self.blocks().next().is_none() {
            return Ok(());
        }
        let calls: Vec<_> = self.all().filter(|call| call.start.get() <= until.0).collect();
        let front = Pending { ticks: now.0.into() };
        out.write_all(&block::sealed(BlockKind::PENDING, &[front.as_bytes(), calls.as_bytes()]))
    }
}
