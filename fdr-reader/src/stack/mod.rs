//! The stack tracker: turns one thread's events into calls.
//!
//! Every view gets its calls from here, so all agree. The tracker is deterministic and can be cloned
//! between buffers, which is how work on one thread is split among cores.
//!
//! Invariants:
//! - `frames[0]` is a sentinel that no visitor sees. Above it, up to `floor`, lie the frames whose exits
//!   come without an entry; the survey finds them, and a replay starts with them in place.
//! - The frames from `floor` up are split at `roots` into *segments*, each on one stretch of stack.
//! - A visitor sees pushes and pops strictly nested, in order of time, and only inside a window.

mod boundary;
mod fast_path;
mod stacks;
pub(crate) mod summary;
mod switches;
pub(crate) mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

use fdr_core::Nanos;
use fdr_core::record::{CallKind, MetaKind, TaskEnd, Word};
use zerocopy::FromBytes;

pub use crate::model::frame::{Argument, Frame, Poll};
pub(crate) use boundary::{Boundary, BoundaryKind};
pub(crate) use switches::{Entry, Switches};
use words::{Bases, Meta};

use crate::FunctionIndex;
use crate::clock::{Clock, NEVER};
use crate::model::call::{Call, Ending, Event, Outcome, Slice, Task, Visitor};

/// A callee less than twice this far below its caller is on the same stack, whatever else is near.
pub(crate) const NEAR: u64 = 2 << 10;

/// What a function id stands for: a [`FunctionIndex`] above four flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdInfo(u32);

impl IdInfo {
    pub const INEXACT: u32 = Frame::INEXACT;
    /// The table has the id.
    pub const KNOWN: u32 = 2;
    /// Its records count.
    pub const SHOWN: u32 = 4;
    /// Its stack pointer is exact. As a number, this is also the least gap to its caller's.
    pub const SLED: u32 = 8;

    pub fn new(function: FunctionIndex, flags: u32) -> Self {
        IdInfo(function.0 << 4 | flags)
    }

    #[inline]
    pub fn function(self) -> FunctionIndex {
        FunctionIndex(self.0 >> 4)
    }

    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    pub fn set(&mut self, flag: u32) {
        self.0 |= flag;
    }

    /// The least distance from its stack pointer up to its caller's.
    #[inline]
    pub fn gap(self) -> u64 {
        u64::from(self.0 & Self::SLED)
    }

    /// Whether an entry at `sp` lies under the frame at `above`, by less than `reach`.
    #[inline]
    pub fn nests(self, above: u64, sp: u64, reach: u64) -> bool {
        above.wrapping_sub(sp).wrapping_sub(self.gap()) < reach
    }

    /// Whether an exit at `sp` is beyond doubt that of this function's entry at `entered`.
    #[inline]
    pub fn pairs(self, entered: u64, sp: u64) -> bool {
        entered == sp || !self.has(Self::SLED) && entered.abs_diff(sp) < NEAR
    }
}

/// What the tracker needs to know about the recording, the process and the sequence.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub slots: &'a [IdInfo],
    pub clock: &'a Clock,
    pub marks: &'a [Boundary],
    pub switches: &'a Arc<Switches>,
    pub pid: u32,
    /// The sequence's entries whose exits may be unrecorded, sorted. Their calls end at once.
    pub exitless: &'a [Entry],
}

impl Context<'_> {
    /// The time of the first exitless entry from `time` on.
    #[inline]
    pub fn next_exitless(&self, time: u64) -> u64 {
        let next = self.exitless.partition_point(|entry| entry.time < time);
        self.exitless.get(next).map_or(NEVER, |entry| entry.time)
    }
}

/// An entry or an exit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallEvent {
    pub time: u64,
    pub sp: u64,
    pub slot: IdInfo,
}

#[derive(Clone, Debug)]
pub(crate) struct Tracker {
    frames: Vec<Frame>,
    floor: usize,
    /// Where each segment but the first starts.
    roots: Vec<usize>,
    /// Segments that the thread has left, by the stack pointer of their first frame.
    parked: BTreeMap<u64, stacks::Suspended>,
    /// The time of the latest event.
    now: u64,
    /// When the frames under `floor` count from.
    origin: u64,
    /// Whether `now` is inside a window.
    live: bool,
    next_mark: usize,
    next_mark_time: u64,
    /// The functions of the exits without entries so far, innermost first.
    orphans: Vec<FunctionIndex>,
    orphan_sp: u64,
    switches: Arc<Switches>,
    pid: u32,
}

impl Tracker {
    /// A tracker at `start`, inside the calls of `ancestors`, which are innermost first.
    pub fn start(
        context: Context<'_>,
        start: u64,
        ancestors: &[FunctionIndex],
        visitor: &mut impl Visitor,
    ) -> Self {
        let mut tracker = Tracker {
            frames: vec![Self::floor_frame(FunctionIndex(u32::MAX), start)],
            floor: 1,
            roots: Vec::new(),
            parked: BTreeMap::new(),
            now: start,
            origin: start,
            live: false,
            next_mark: 0,
            next_mark_time: NEVER,
            orphans: Vec::new(),
            orphan_sp: 0,
            switches: Arc::clone(context.switches),
            pid: context.pid,
        };
        tracker.underlay(ancestors);
        tracker.seek_marks(context, visitor);
        tracker
    }

    fn floor_frame(function: FunctionIndex, since: u64) -> Frame {
        Frame::new(function, Frame::FLOOR | Frame::INFERRED, 1 << 63, since)
    }

    /// Puts `ancestors` under the frames of a tracker that ran without them.
    pub fn underlay(&mut self, ancestors: &[FunctionIndex]) {
        let under = ancestors.iter().rev().map(|&one| Self::floor_frame(one, self.origin));
        self.frames.splice(1..1, under);
        self.floor += ancestors.len();
        self.roots.iter_mut().for_each(|root| *root += ancestors.len());
        self.frames[self.floor - 1].children = std::mem::take(&mut self.frames[0].children);
    }

    pub fn take_orphans(&mut self) -> Vec<FunctionIndex> {
        std::mem::take(&mut self.orphans)
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// The frames that a visitor has been told of.
    pub fn visible(&self) -> &[Frame] {
        if self.live { &self.frames[1..] } else { &[] }
    }

    pub fn depth(&self) -> usize {
        self.frames.len() - 1
    }

    /// About how many bytes a clone takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.frames.len() * size_of::<Frame>() + self.parked.len() * 1024
    }

    /// Runs over one buffer's records.
    pub fn feed(&mut self, context: Context<'_>, words: &[u64], visitor: &mut impl Visitor) {
        self.feed_from(context, Bases::new(context.clock), words, visitor);
    }

    /// Runs over the last `len` words of a buffer's records.
    pub fn feed_rest(
        &mut self,
        context: Context<'_>,
        words: &[u64],
        len: usize,
        visitor: &mut impl Visitor,
    ) {
        let (mut bases, mut rest) = (Bases::new(context.clock), words);
        while rest.len() > len {
            let meta = Meta::first(rest).inspect(|meta| bases.apply(context.clock, meta));
            rest = &rest[meta.map_or(1, |meta| meta.words)..];
        }
        self.feed_from(context, bases, rest, visitor);
    }

    fn feed_from<S: Visitor>(
        &mut self,
        context: Context<'_>,
        mut bases: Bases,
        mut words: &[u64],
        visitor: &mut S,
    ) {
        let mut plain = fast_path::PlainStack::default();
        loop {
            if S::TAKES_FAST_PATH
                && !words.iter().take(2).any(|&word| u64::from_le(word) & 3 == Word::META)
            {
                words = self.run_plain(&context, bases, words, &mut plain, visitor);
            }
            let [word, rest @ ..] = words else { return };
            let word = u64::from_le(*word);
            if word & 3 == Word::META {
                let Some(meta) = Meta::first(words) else { return };
                words = &words[meta.words..];
                bases.apply(context.clock, &meta);
                self.metadata(context, &bases, &meta, visitor);
                continue;
            }
            words = rest;
            let slot = context.slots.get(words::function_id(word)).copied().unwrap_or_default();
            if slot.has(IdInfo::SHOWN) {
                let hit =
                    CallEvent { time: bases.epoch.at(word), sp: bases.stack_pointer(word), slot };
                self.step(context, word, hit, rest, visitor);
            }
        }
    }

    /// Takes one entry or exit. `kind` has its two low bits, and `after` the words that follow it.
    #[inline(always)]
    pub fn step(
        &mut self,
        context: Context<'_>,
        kind: u64,
        mut hit: CallEvent,
        after: &[u64],
        visitor: &mut impl Visitor,
    ) {
        if hit.time >= self.next_mark_time {
            self.pass_marks(context, hit.time, visitor);
        }
        hit.time = hit.time.max(self.now);
        if kind & 1 == 0 {
            self.enter(hit, after, visitor);
            if hit.slot.has(IdInfo::INEXACT) && !context.exitless.is_empty() {
                self.end_if_exitless(context.exitless, hit, visitor);
            }
        } else {
            let tail = kind & 3 == CallKind::Tail as u64;
            let mut ending = if tail { Ending::TailCall } else { Ending::Returned };
            if words::starts_with_meta(after) && panicked(after) {
                ending = Ending::Panicked;
            }
            self.exit(hit, ending, visitor);
        }
        self.now = hit.time;
    }

    /// Stands for whole calls, `length` in all and over by `until`, that the top frame made.
    pub fn skip(&mut self, length: u64, until: u64) {
        self.credit(length);
        self.now = self.now.max(until);
    }

    #[inline(always)]
    fn credit(&mut self, length: u64) {
        if let Some(top) = self.frames.last_mut() {
            top.children = top.children.wrapping_add(length);
        }
    }

    #[inline(always)]
    fn enter(&mut self, hit: CallEvent, after: &[u64], visitor: &mut impl Visitor) {
        let mut flags = hit.slot.0 & IdInfo::INEXACT;
        let plain = |top: &Frame| top.sp != hit.sp && hit.slot.nests(top.sp, hit.sp, 2 * NEAR);
        if !self.frames.last().is_some_and(plain) && !self.settle(hit, visitor) {
            flags |= Frame::ROOT;
            self.roots.push(self.frames.len());
        }
        self.frames.push(Frame::new(hit.slot.function(), flags, hit.sp, hit.time));
        if words::starts_with_meta(after)
            && let Some(top) = self.frames.last_mut()
        {
            top.annotate(after);
        }
        if self.live {
            visitor.push(&self.frames[1..]);
        }
    }

    #[inline(always)]
    fn exit(&mut self, hit: CallEvent, ending: Ending, visitor: &mut impl Visitor) {
        match &mut self.frames[..] {
            [_, .., top]
                if top.function == hit.slot.function()
                    && hit.slot.pairs(top.sp, hit.sp)
                    && !top.has(Frame::FLOOR | Frame::ROOT) =>
            {
                self.end_top(hit.time, ending, visitor);
            }
            _ => self.exit_elsewhere(hit, ending, visitor),
        }
    }

    /// Ends the top frame, and leaves `roots` and `floor` to the caller.
    #[inline(always)]
    fn end_top(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        let [_, stack @ ..] = &self.frames[..] else { return };
        let Some((frame, callers)) = stack.split_last() else { return };
        let mut slice = Slice::of(frame, end, frame.children);
        if ending == Ending::SwitchedOff && stack.len() > self.floor {
            (slice.total.0, slice.self_time.0) = (slice.total.0 - slice.self_time.0, 0);
        }
        if self.live {
            visitor.call(&Call::of(frame, callers, slice, ending));
            visitor.pop(stack, slice);
        }
        self.frames.truncate(self.frames.len() - 1);
        self.credit(slice.total.0);
    }

    /// An exit whose entry came before the first record.
    fn exit_inferred(&mut self, hit: CallEvent, ending: Ending, visitor: &mut impl Visitor) {
        self.orphans.push(hit.slot.function());
        self.orphan_sp = hit.sp;
        if self.floor > 1 {
            self.floor -= 1;
            self.end_top(hit.time, ending, visitor);
        } else {
            self.frames[0].children = hit.time.saturating_sub(self.origin);
        }
    }

    #[inline(never)]
    fn metadata(
        &mut self,
        context: Context<'_>,
        bases: &Bases,
        meta: &Meta<'_>,
        visitor: &mut impl Visitor,
    ) {
        let time = |ticks| bases.time(context.clock, ticks);
        if meta.kind == MetaKind::NEW_BUFFER
            && let Some(ticks) = meta.payload.first_chunk()
        {
            self.pass_marks(context, time(u64::from_le_bytes(*ticks)), visitor);
        } else if meta.kind == MetaKind::EVENT
            && let Some((ticks, bytes)) = meta.payload.split_first_chunk()
        {
            let time = Nanos(self.advance(context, time(u64::from_le_bytes(*ticks)), visitor));
            let kind = meta.value.checked_sub(1);
            if self.live {
                visitor.event(&Event { time, kind, bytes, callers: &self.frames[1..] });
            }
        } else if meta.kind == MetaKind::TASK_END
            && let Ok((task, _)) = TaskEnd::ref_from_prefix(meta.payload)
            && let Some(slot) = context.slots.get(task.function.get() as usize)
        {
            let end = time(task.end.get());
            if slot.has(IdInfo::SHOWN) && Boundary::covers(context.marks, end) {
                visitor.task(&Task {
                    id: meta.value,
                    function: slot.function(),
                    start: Nanos(time(task.start.get()).min(end)),
                    end: Nanos(end),
                    busy: Nanos(
                        context
                            .clock
                            .epoch_near(bases.epoch, task.end.get())
                            .length(task.busy.get()),
                    ),
                    polls: task.polls.get(),
                    outcome: match task.outcome.get() {
                        TaskEnd::READY => Outcome::Ready,
                        TaskEnd::PANICKED => Outcome::Panicked,
                        _ => Outcome::Dropped,
                    },
                });
            }
        }
    }

    /// Moves to `time`, unless that is in the past, and gives the time now.
    fn advance(&mut self, context: Context<'_>, time: u64, visitor: &mut impl Visitor) -> u64 {
        self.pass_marks(context, time, visitor);
        self.now = self.now.max(time);
        self.now
    }
}

#[cold]
fn panicked(after: &[u64]) -> bool {
    Meta::leading(after).any(|meta| meta.kind == MetaKind::UNWOUND)
}
