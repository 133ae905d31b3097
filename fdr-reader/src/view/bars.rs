//! A thread's calls as a timeline draws them, with those that are too short to see merged.

use std::ops::RangeInclusive;

use crate::model::FunctionIndex;

/// Short calls of several functions are merged for this many times the resolution at most.
const MIXED_WIDTH: u64 = 6;

/// One stay of a frame on the stack, or several short ones that follow each other closely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bar {
    /// When the first began.
    pub start: u64,
    /// When the last ended.
    pub end: u64,
    /// That of the first.
    pub function: FunctionIndex,
    /// How many there are.
    pub calls: u32,
    /// For a poll, the low bits of its task's number.
    pub task: u32,
    /// The constants of this type.
    pub marks: u8,
}

impl Bar {
    /// It began earlier.
    pub const INFERRED: u8 = 1;
    /// It had not ended.
    pub const OPEN: u8 = 2;
    /// A throw, a `longjmp` or a panic left it.
    pub const UNWOUND: u8 = 4;
    /// Its function was turned off before its exit.
    pub const SWITCHED_OFF: u8 = 8;
    /// It ended in a tail call of code that is not recorded.
    pub const TAIL: u8 = 16;
    /// It is a poll of an async call.
    pub const POLL: u8 = 32;
    /// It has calls of several functions.
    pub const MIXED: u8 = 64;

    #[inline(always)]
    pub(super) fn reaches(&self, times: &RangeInclusive<u64>) -> bool {
        self.end >= *times.start() && self.start <= *times.end()
    }

    #[inline(always)]
    fn is_short(&self, resolution: u64) -> bool {
        self.calls > 1 || self.end - self.start < resolution
    }

    /// Takes in the next bar of its row, if the two cannot be told apart.
    #[inline(always)]
    fn absorbs(&mut self, next: &Bar, resolution: u64) -> bool {
        let is_close = next.start.saturating_sub(self.end) < resolution;
        if !is_close || !next.is_short(resolution) || !self.is_short(resolution) {
            return false;
        }
        let is_mixed =
            self.function != next.function || (self.marks | next.marks) & Self::MIXED != 0;
        let is_too_wide =
            is_mixed && next.end.saturating_sub(self.start) / MIXED_WIDTH > resolution;
        let (calls, is_too_many) = self.calls.overflowing_add(next.calls);
        if is_too_wide || is_too_many {
            return false;
        }
        (self.end, self.calls) = (next.end.max(self.end), calls);
        self.marks |= next.marks | if is_mixed { Self::MIXED } else { 0 };
        true
    }
}

/// A custom event, or several that follow each other closely.
#[derive(Clone, Debug)]
pub struct Note {
    /// When the first was logged.
    pub time: u64,
    /// How many there are.
    pub count: u64,
    /// That of the first.
    pub text: String,
}

/// What a thread did in some time.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// Shorter calls are merged, in nanoseconds.
    pub resolution: u64,
    /// By depth, each in order of time.
    pub bars: Vec<Vec<Bar>>,
    /// In order of time.
    pub notes: Vec<Note>,
    /// By depth and start, the arguments and results of the calls that are not short, if they were asked for.
    pub values: Vec<(usize, u64, String)>,
    /// Whether calls beyond [`Rows::MAX_DEPTH`] are left out.
    pub is_cut: bool,
}

impl Rows {
    /// The most rows.
    pub const MAX_DEPTH: usize = 256;

    pub(super) fn new(resolution: u64) -> Rows {
        Rows { resolution, ..Rows::default() }
    }

    /// Adds a bar after the others of its depth.
    #[inline(always)]
    pub(super) fn add(&mut self, depth: usize, bar: Bar) {
        let last = self.bars.get_mut(depth).and_then(|row| row.last_mut());
        if !last.is_some_and(|last| last.absorbs(&bar, self.resolution)) {
            self.push(depth, bar);
        }
    }

    #[inline(never)]
    fn push(&mut self, depth: usize, bar: Bar) {
        if depth >= Self::MAX_DEPTH {
            self.is_cut = true;
            return;
        }
        if depth >= self.bars.len() {
            self.bars.resize(depth + 1, Vec::new());
        }
        self.bars[depth].push(bar);
    }

    pub(super) fn add_note(&mut self, time: u64, count: u64, text: impl FnOnce() -> String) {
        match self.notes.last_mut() {
            Some(last) if time.saturating_sub(last.time) < self.resolution => last.count += count,
            _ => self.notes.push(Note { time, count, text: text() }),
        }
    }

    /// The number of bars and notes.
    pub fn size(&self) -> usize {
        self.bars.iter().map(Vec::len).sum::<usize>() + self.notes.len() + self.values.len()
    }
}
