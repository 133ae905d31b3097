//! The conditions under which a function's call asks for a snapshot, and the calls that are being timed.
//!
//! The site word of a function with a trigger holds that trigger's number, which sends its events to
//! Rust unless the thread's [`Timer`](crate::append::gate::Timer) has it. Other functions pay nothing.
//! Everything here is signal-safe.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use fdr_core::{FunctionId, Ticks};

use super::usage::{Counts, LastQueued};
use crate::append::site_word;
use crate::log::hangs::{self, FrameMark};

const ON_ENTRY: u64 = 1 << 63;
const VALUES: u64 = 1 << 62;
const PANICS: u64 = 1 << 61;
const POLLS: u64 = 1 << 60;
const TICKS: u64 = POLLS - 1;

/// What is to be done for a function's calls.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    /// The ticks that a call may take.
    pub limit: Option<Ticks>,
    /// An entry asks for a snapshot.
    pub on_entry: bool,
    /// An entry is the start of a panic, and asks for one.
    pub panics: bool,
    pub has_values: bool,
    /// They are the polls of futures, which are to be joined.
    pub has_polls: bool,
}

/// The same, in one word.
#[derive(Clone, Copy)]
pub struct Trigger(u64);

impl Trigger {
    pub fn new(wanted: Wanted) -> Trigger {
        let bit = |bit: u64, is_set: bool| if is_set { bit } else { 0 };
        let limit = wanted.limit.map_or(0, |limit| limit.0.clamp(1, TICKS));
        let fires = bit(ON_ENTRY, wanted.on_entry) | bit(PANICS, wanted.panics);
        Trigger(limit | fires | bit(VALUES, wanted.has_values) | bit(POLLS, wanted.has_polls))
    }

    /// Whether an option has asked for it, so that its function must stay on.
    pub fn is_watched(self) -> bool {
        self.0 & !POLLS != 0
    }

    /// Whether it goes by the time of a call, and so needs the precise clock.
    pub fn is_timed(self) -> bool {
        self.0 & (TICKS | ON_ENTRY) != 0
    }

    pub fn is_panic(self) -> bool {
        self.0 & PANICS != 0
    }

    pub fn has_polls(self) -> bool {
        self.0 & POLLS != 0
    }

    pub fn is_on_entry(self) -> bool {
        self.0 & ON_ENTRY != 0
    }

    pub fn is_only_limit(self) -> bool {
        self.0 & !TICKS == 0
    }

    pub fn has_values(self) -> bool {
        self.0 & VALUES != 0
    }

    pub fn limit(self) -> Option<Ticks> {
        let ticks = self.0 & TICKS;
        (ticks != 0).then_some(Ticks(ticks))
    }
}

/// The different triggers of a session. They are added under the host's lock, before any site word
/// has their number, and that word is stored by a system call or a release store.
pub struct Triggers([AtomicU64; 127]);

impl Triggers {
    pub fn new() -> Self {
        Triggers(std::array::from_fn(|_| AtomicU64::new(0)))
    }

    /// The number for a site word: zero if there is no trigger, and none if the table is full.
    pub fn number(&self, Trigger(trigger): Trigger) -> Option<u8> {
        if trigger == 0 {
            return Some(0);
        }
        let index = self.0.iter().position(|known| [0, trigger].contains(&known.load(Relaxed)))?;
        self.0[index].store(trigger, Relaxed);
        Some(index as u8 + 1)
    }

    /// The trigger of a site word.
    pub fn of(&self, word: u32) -> Trigger {
        self.numbered((word >> site_word::TRIGGER_SHIFT) as u8)
    }

    pub fn numbered(&self, number: u8) -> Trigger {
        let index = usize::from(number).wrapping_sub(1);
        Trigger(self.0.get(index).map_or(0, |trigger| trigger.load(Relaxed)))
    }
}

/// A thread's open calls that have a limit. Only that thread uses them, so nothing is ordered.
#[repr(C)]
pub struct OpenCalls {
    /// Open calls that found no room. The outermost are the ones that have it.
    untracked: AtomicU64,
    /// The calls from here on are free.
    used: AtomicUsize,
    calls: [OpenCall; 16],
    pub last_queued: LastQueued,
}

#[repr(C)]
struct OpenCall {
    /// Zero if this is free.
    word: AtomicU64,
    stack: AtomicU64,
    /// A [`FrameMark`].
    frame: AtomicU64,
    start: AtomicU64,
    /// When it becomes a hang.
    due: AtomicU64,
    counts: Counts,
}

impl OpenCalls {
    pub fn clear(&self) {
        self.untracked.store(0, Relaxed);
        self.used.store(0, Relaxed);
        self.last_queued.clear();
        for call in &self.calls {
            call.word.store(0, Relaxed);
        }
    }

    #[inline]
    fn used(&self) -> &[OpenCall] {
        self.calls.get(..self.used.load(Relaxed)).unwrap_or(&self.calls)
    }

    fn with_word(&self, word: u32) -> impl Iterator<Item = &OpenCall> {
        self.used().iter().filter(move |call| call.word.load(Relaxed) == u64::from(word))
    }

    fn exactly(&self, word: u32, stack: u64) -> Option<&OpenCall> {
        self.with_word(word).find(|call| call.stack.load(Relaxed) == stack)
    }

    /// Of those that are no deeper than `stack`, the one that will next be a hang, or else has last become one.
    #[inline]
    pub fn next_hang(&self, stack: u64, now: Ticks) -> Option<hangs::OpenCall> {
        let (mut next, mut least) = (None, u64::MAX);
        for call in self.used() {
            let due = call.due.load(Relaxed);
            let rank = due.abs_diff(now.0) | u64::from(due <= now.0) << 63;
            if call.word.load(Relaxed) != 0 && call.stack.load(Relaxed) >= stack && rank < least {
                (next, least) = (Some(call), rank);
            }
        }
        next.map(|call| hangs::OpenCall {
            function: FunctionId(call.word.load(Relaxed) as u32 & site_word::ID),
            frame: FrameMark(call.frame.load(Relaxed)),
            start: Ticks(call.start.load(Relaxed)),
            due: Ticks(call.due.load(Relaxed)),
        })
    }

    fn take_unused(&self) -> Option<&OpenCall> {
        let call = self.calls.get(self.used.load(Relaxed))?;
        self.used.store(self.used().len() + 1, Relaxed);
        Some(call)
    }

    /// Gives the place for the call's counts, if it is tracked.
    #[inline]
    pub fn enter(&self, word: u32, frame: FrameMark, start: Ticks, due: Ticks) -> Option<&Counts> {
        let stack = frame.stack();
        // A call in this very frame, or in a deeper one, was left by unwinding.
        let free = || self.with_word(0).next().or_else(|| self.take_unused());
        let unwound = || self.calls.iter().find(|call| call.stack.load(Relaxed) < stack);
        let Some(call) = self.exactly(word, stack).or_else(free).or_else(unwound) else {
            self.untracked.fetch_add(1, Relaxed);
            return None;
        };
        call.word.store(word.into(), Relaxed);
        call.stack.store(stack, Relaxed);
        call.frame.store(frame.0, Relaxed);
        call.start.store(start.0, Relaxed);
        call.due.store(due.0, Relaxed);
        Some(&call.counts)
    }

    /// When the call began, and its counts, if it was tracked.
    pub fn leave(&self, word: u32, stack: u64) -> Option<(Ticks, &Counts)> {
        let call = match self.exactly(word, stack) {
            Some(call) => call,
            None if self.untracked.load(Relaxed) > 0 => {
                self.untracked.fetch_sub(1, Relaxed);
                return None;
            }
            // A macro function may leave with another stack pointer than it came with.
            None => self.with_word(word).max_by_key(|call| call.start.load(Relaxed))?,
        };
        let start = Ticks(call.start.load(Relaxed));
        call.word.store(0, Relaxed);
        if let [open @ .., last] = self.used()
            && last.word.load(Relaxed) == 0
        {
            self.used.store(open.len(), Relaxed);
        }
        Some((start, &call.counts))
    }
}
