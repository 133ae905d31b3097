//! The polls that a thread has open, which say what a call is awaited by, and what else its member keeps for them.
//!
//! Only that thread uses them, so nothing is ordered. Spans may leave in any order.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use fdr_core::record::{MetaKind, Word};
use fdr_core::tasks::NUMBER_BITS;

use crate::abi::Origin;

/// How many are known. Calls inside more than these are linked to the last.
const DEPTH: usize = 48;

/// One of them.
#[derive(Clone, Copy)]
pub struct OpenPoll {
    /// Its call's number.
    pub number: u64,
    /// The root of that call's task. Zero if this is no poll, and only says that the call has spawned what follows.
    pub root: u64,
    /// The site word of a span, and otherwise zero.
    pub span: u32,
}

impl OpenPoll {
    /// The words of its Poll record.
    #[inline(always)]
    pub fn words(self) -> usize {
        1 + usize::from(self.root != self.number)
    }

    /// A word that is left free, and that record.
    #[inline(always)]
    pub fn record(self, is_first: bool) -> [u64; 3] {
        let value = self.number * 2 + u64::from(is_first);
        [0, Word::meta(MetaKind::POLL, 8 * (self.words() - 1), value).bits(), self.root]
    }
}

/// What a thread needs of its session for a poll, so that it need not visit that.
#[repr(C)]
pub struct Poller {
    /// The session's epoch. Zero until the other fields are set.
    pub epoch: AtomicU32,
    pub pid: AtomicU32,
    pub program: AtomicU32,
    pub thread: AtomicU32,
    /// The address of a place in the list of pending calls that it keeps for its next, or zero.
    pub spare_place: AtomicUsize,
}

/// The origin of a call with this number.
#[inline(always)]
pub fn origin(epoch: u32, number: u64) -> Origin {
    Origin(u64::from(epoch) << NUMBER_BITS | number)
}

/// The number of the call at an origin, or zero if that is of another session.
#[inline(always)]
pub fn number_at(origin: Origin, epoch: u32) -> u64 {
    let number = origin.0 ^ u64::from(epoch) << NUMBER_BITS;
    if number >> NUMBER_BITS == 0 { number } else { 0 }
}

#[repr(C)]
struct Stored {
    number: AtomicU64,
    root: AtomicU64,
    span: AtomicU32,
}

impl Stored {
    #[inline(always)]
    fn get(&self) -> OpenPoll {
        OpenPoll {
            number: self.number.load(Relaxed),
            root: self.root.load(Relaxed),
            span: self.span.load(Relaxed),
        }
    }

    #[inline(always)]
    fn set(&self, poll: OpenPoll) {
        self.number.store(poll.number, Relaxed);
        self.root.store(poll.root, Relaxed);
        self.span.store(poll.span, Relaxed);
    }
}

#[repr(C)]
pub struct OpenPolls {
    len: AtomicU32,
    /// How many more there are.
    unknown: AtomicU32,
    /// The innermost of the thread's futures in their table, plus 1, or zero.
    pub future: AtomicU32,
    polls: [Stored; DEPTH],
}

impl OpenPolls {
    pub fn clear(&self) {
        for field in [&self.len, &self.unknown, &self.future] {
            field.store(0, Relaxed);
        }
    }

    #[inline(always)]
    fn known(&self) -> &[Stored] {
        self.polls.get(..self.len.load(Relaxed) as usize).unwrap_or_default()
    }

    #[inline(always)]
    pub fn innermost(&self) -> Option<OpenPoll> {
        self.known().last().map(Stored::get)
    }

    #[inline(always)]
    pub fn push(&self, poll: OpenPoll) {
        let len = self.len.load(Relaxed);
        if let Some(free) = self.polls.get(len as usize) {
            free.set(poll);
            self.len.store(len + 1, Relaxed);
        } else {
            self.unknown.store(self.unknown.load(Relaxed).wrapping_add(1), Relaxed);
        }
    }

    /// Whether the innermost is known to be of the call with this number.
    #[inline(always)]
    pub fn ends_with(&self, number: u64) -> bool {
        self.unknown.load(Relaxed) == 0
            && self.innermost().is_some_and(|poll| poll.number == number)
    }

    /// Takes that out.
    #[inline(always)]
    pub fn pop(&self) {
        self.len.store(self.len.load(Relaxed).saturating_sub(1), Relaxed);
    }

    /// Takes out the innermost poll of a call. Gives those that were inside it, or nothing if there was none.
    pub fn remove(&self, number: u64) -> Option<impl Iterator<Item = OpenPoll> + Clone> {
        let known = self.known();
        let mut inside = &known[..0];
        if let Some(unknown) = self.unknown.load(Relaxed).checked_sub(1) {
            self.unknown.store(unknown, Relaxed);
        } else {
            let index = known.iter().rposition(|poll| poll.number.load(Relaxed) == number)?;
            for pair in known[index..].windows(2) {
                pair[0].set(pair[1].get());
            }
            self.len.store(known.len() as u32 - 1, Relaxed);
            inside = &known[index..known.len() - 1];
        }
        Some(inside.iter().map(Stored::get))
    }
}
