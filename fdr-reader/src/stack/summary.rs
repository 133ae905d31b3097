//! Summarizes a buffer by dropping its whole, plainly nested calls, without knowing the stack before it.
//!
//! The summary takes a tracker to the same state as the whole buffer would. It is a few dozen events
//! for a usual buffer, so one thread can follow what all cores have summarized.

use fdr_core::metadata::Standalone;
use fdr_core::nesting::{self, NEAR};
use fdr_core::record::{CallKind, Meta, Word};

use super::bases::Bases;
use super::context::Context;
use super::ids::{CallEvent, IdInfo};
use super::tail_call;
use super::tracker::Tracker;
use super::visitor::Visitor;
use crate::clock::{LOW_TICKS, NEVER};
use crate::format::words;

/// A `ceiling` under which nothing nests.
const NO_CEILING: u64 = 1 << 63;

/// The kind of an entry.
const ENTRY: u8 = CallKind::Entry as u8;
/// Stands for the start of the buffer, and for custom events where nothing is dropped.
const NO_CALL: u8 = Word::META as u8;

/// An event that stays, and the calls that were dropped after it.
#[derive(Clone, Copy, Default)]
struct Kept {
    event: CallEvent,
    /// An entry that nests under this stack pointer ends no frame.
    ceiling: u64,
    /// The time in the calls that were dropped.
    dropped: u64,
    /// The time of the last event before the next that stays.
    until: u64,
    /// How many words of the buffer follow its record.
    words_after: u32,
    /// The two low bits of its record, or [`NO_CALL`].
    kind: u8,
    /// It is an entry that goes too if its exit comes next.
    is_droppable: bool,
    /// A call that was dropped has taken the time after its tail call.
    has_jumped: bool,
}

impl Kept {
    fn no_call(time: u64) -> Kept {
        let event = CallEvent { time, ..CallEvent::default() };
        Kept { event, ceiling: NO_CEILING, kind: NO_CALL, ..Kept::default() }
    }

    #[inline]
    fn add_dropped(&mut self, length: u64, until: u64) {
        self.dropped += length;
        self.until = until;
    }
}

/// What a buffer does to its thread's stack, and what it holds.
#[derive(Default)]
pub(crate) struct Summary {
    /// Each entry with the metadata that follows it.
    kept: Vec<(Kept, Box<[u64]>)>,
    /// The events inside a window.
    pub events: u64,
    /// The time of the last event.
    end: u64,
    pub thread_ended: bool,
    /// Function ids that the tables lack.
    pub unknown_ids: Vec<u32>,
    /// A record runs past the end of the buffer.
    pub has_overrun: bool,
    has_calls_in_callers: bool,
}

impl Summary {
    /// Gives the time of the dropped calls to their callers, for sums that will never have those calls.
    pub fn with_calls_in_callers(mut self) -> Summary {
        self.has_calls_in_callers = true;
        self
    }

    /// Takes `tracker` past the buffer, or gives how many words at its end it must still be fed.
    ///
    /// That happens where the thread has several stacks, and calls that looked plain may not be.
    pub fn apply(
        &self,
        context: Context<'_>,
        tracker: &mut Tracker,
        visitor: &mut impl Visitor,
    ) -> Option<usize> {
        for (kept, trailer) in &self.kept {
            if kept.kind == NO_CALL {
                tracker.pass_boundaries(context, kept.event.time, visitor);
            } else {
                tracker.step(context, kept.kind.into(), kept.event, trailer, visitor);
            }
            if kept.dropped > 0 && !tracker.can_skip_under(kept.ceiling) {
                return Some(kept.words_after as usize);
            }
            tracker.skip(
                if self.has_calls_in_callers { 0 } else { kept.dropped },
                kept.until,
                kept.has_jumped,
            );
        }
        None
    }
}

/// Makes summaries, in memory that one worker reuses.
#[derive(Default)]
pub(crate) struct Summarizer {
    /// Room for an event for each word.
    kept: Vec<Kept>,
    /// How many are in use.
    len: usize,
    /// What [`pair_up`] has found.
    spans: Vec<u32>,
}

/// Where a summary in the making stands.
#[derive(Clone, Copy)]
struct Position {
    bases: Bases,
    now: u64,
    /// The index of the last event that is kept.
    top: usize,
}

impl Summarizer {
    /// Summarizes the records of a buffer that began at `start`.
    pub fn summarize(&mut self, context: Context<'_>, records: &[u64], start: u64) -> Summary {
        let mut summary = self.scan::<true>(context, records, start);
        if context.boundaries.any_between(start, summary.end)
            || context.next_exitless(start) <= summary.end
        {
            // Both change which calls are open at their time, so all must stay.
            summary = self.scan::<false>(context, records, start);
            for kept in &self.kept[1..self.len] {
                if !context.boundaries.in_window(kept.event.time) {
                    summary.events -= 1;
                }
            }
        } else if !context.boundaries.in_window(start) {
            summary.events = 0;
        }
        summary.kept.reserve_exact(self.len);
        for kept in &self.kept[..self.len] {
            let after = &records[records.len() - kept.words_after as usize..];
            let trailer = if kept.kind == ENTRY { words::leading_meta(after) } else { &[] };
            summary.kept.push((*kept, trailer.into()));
        }
        summary.unknown_ids.sort_unstable();
        summary.unknown_ids.dedup();
        summary
    }

    /// Fills `kept` and the summary's counts. Unless `DROP`, every event stays.
    fn scan<const DROP: bool>(
        &mut self,
        context: Context<'_>,
        mut rest: &[u64],
        start: u64,
    ) -> Summary {
        let mut summary = Summary::default();
        let mut position = Position { bases: Bases::new(context.clock), now: 0, top: 0 };
        self.kept.resize(self.kept.len().max(rest.len() + 1), Kept::default());
        self.spans.resize(self.kept.len(), 0);
        self.kept[0] = Kept::no_call(start);
        loop {
            let (calls, after) = rest.split_at(pair_up::<DROP>(context.ids, rest, &mut self.spans));
            position.calls::<DROP>(context.ids, &mut self.kept, calls, &self.spans, after.len());
            summary.events += calls.len() as u64;
            rest = after;

            let Some(word) = rest.first().map(|&word| u64::from_le(word)) else { break };
            if let Some((meta, after)) = words::split_meta(rest) {
                self.metadata::<DROP>(context, &meta, &mut position, &mut summary);
                rest = after;
            } else if words::is_meta(word) {
                summary.has_overrun = true;
                break;
            } else {
                let id = words::function_id(word);
                if !context.ids.get(id).is_some_and(|id| id.is_known()) {
                    summary.unknown_ids.push(id as u32);
                }
                rest = &rest[1..];
            }
        }
        self.len = position.top + 1;
        summary.end = position.now;
        summary
    }

    #[inline]
    fn metadata<const DROP: bool>(
        &mut self,
        context: Context<'_>,
        meta: &Meta<'_>,
        position: &mut Position,
        summary: &mut Summary,
    ) {
        position.bases.apply(context.clock, meta);
        match Standalone::read(meta) {
            Some(Standalone::EndOfBuffer { thread_ended }) => summary.thread_ended = thread_ended,
            Some(Standalone::Event { ticks, .. }) => {
                position.now = position.now.max(position.bases.time(context.clock, ticks.0));
                summary.events += 1;
                // A tail call ends at this event.
                if !DROP || words::is_tail(self.kept[position.top].kind.into()) {
                    position.top += 1;
                    self.kept[position.top] = Kept::no_call(position.now);
                }
                self.kept[position.top].until = position.now;
            }
            _ => {}
        }
    }
}

/// Counts the call records of shown functions that start `records`.
///
/// For each entry among them, `spans` gets the distance to its exit if all in between nests plainly,
/// and otherwise 0. This loop sees every event, so it works on the records as they are.
#[inline(never)]
fn pair_up<const DROP: bool>(ids: &[IdInfo], records: &[u64], spans: &mut [u32]) -> usize {
    let spans = &mut spans[..records.len()];
    let is_shown = |word| ids.get(words::function_id(word)).is_some_and(|id| id.is_shown());
    // The open entries form a list. This is the index of the innermost plus one, or 0, and each
    // one's span holds the same for the one before it.
    let mut open = 0;
    let mut open_tag = 0;
    let mut last_ticks = 0;
    let mut index = 0;
    while let Some(&word) = records.get(index) {
        let word = u64::from_le(word);
        let tag = words::tag(word);
        let is_in_order = word as u32 | 3 >= last_ticks;
        last_ticks = word as u32;
        if words::is_exit(word) && tag == open_tag && open != 0 && is_in_order {
            let entry = open - 1;
            open = spans[entry] as usize;
            spans[entry] = (index - entry) as u32;
            open_tag = words::tag(u64::from_le(records[open.saturating_sub(1)]));
        } else if words::is_meta(word) || !is_shown(word) {
            break;
        } else if !words::is_exit(word) {
            let caller = words::stack_offset(open_tag);
            let nests = nesting::nests_by_any_rule(caller, words::stack_offset(tag), NEAR);
            if !nests || !is_in_order || !DROP {
                leave_unpaired(spans, &mut open);
            }
            // Most calls are leaves, which need no place in the list.
            if DROP
                && let Some(next) = records.get(index + 1).map(|&next| u64::from_le(next))
                && words::is_return_of(word, next)
                && next as u32 >= last_ticks
            {
                (spans[index], last_ticks) = (1, next as u32);
                index += 2;
                continue;
            }
            spans[index] = open as u32;
            open = index + 1;
            open_tag = tag;
        } else {
            leave_unpaired(spans, &mut open);
        }
        index += 1;
    }
    leave_unpaired(spans, &mut open);
    index
}

/// That of a leaf is told from the records, so that a loop of leaves need not wait for each load.
#[inline(always)]
fn span_at(records: &[u64], spans: &[u32], index: usize) -> usize {
    match records[index..] {
        [entry, exit, ..]
            if words::is_return_of(u64::from_le(entry), u64::from_le(exit))
                && spans[index] != 0 =>
        {
            1
        }
        _ => spans[index] as usize,
    }
}

/// Empties the list of open entries, and gives each the span 0.
#[inline(always)]
fn leave_unpaired(spans: &mut [u32], open: &mut usize) {
    while *open != 0 {
        *open = std::mem::take(&mut spans[*open - 1]) as usize;
    }
}

impl Position {
    /// Takes call records that [`pair_up`] has seen, and that `beyond` more words follow.
    #[inline(never)]
    fn calls<const DROP: bool>(
        &mut self,
        ids: &[IdInfo],
        kept: &mut [Kept],
        records: &[u64],
        spans: &[u32],
        beyond: usize,
    ) {
        let Position { bases, mut now, mut top } = *self;
        let narrow = bases.epoch.narrow();
        let mut index = 0;
        while let Some(&word) = records.get(index) {
            let word = u64::from_le(word);
            let id = ids[words::function_id(word)];
            let kind = word as u8 & 3;
            let span = spans[index] as usize;
            index += 1;
            now = now.max(bases.epoch.at(word));
            let sp = bases.stack_pointer(word);
            let last = &kept[top];
            let mut ceiling = sp;
            let mut is_droppable = false;
            if kind == ENTRY {
                is_droppable = DROP && id.rule().nests(last.ceiling, sp, NEAR);
                // The end of a tail call depends on the next record.
                let is_tail = |index: usize| words::is_tail(u64::from_le(records[index]));
                if is_droppable
                    && span > 0
                    && (index + span < records.len() || !is_tail(index + span - 1))
                {
                    let began = now;
                    index += span;
                    now = now.max(bases.epoch.at(u64::from_le(records[index - 1])));
                    if is_tail(index - 1) && sp != 0 {
                        let next = bases.epoch.at(u64::from_le(records[index]));
                        if tail_call::takes_time(now, next) {
                            now = next;
                            kept[top].has_jumped = true;
                        }
                    }
                    let mut dropped = now - began;
                    // A loop calls one function again and again, each time as plainly as the first.
                    while let Some(clock) = narrow
                        && let [next, ..] = records[index..]
                        && (u64::from_le(next) ^ word) & !LOW_TICKS == 0
                        && let span @ 1.. = span_at(records, spans, index)
                        && !is_tail(index + span)
                        && let began = clock.at(u64::from_le(next))
                        && (now..NEVER / 2).contains(&began)
                    {
                        now = clock.at(u64::from_le(records[index + span]));
                        dropped += now - began;
                        index += span + 1;
                    }
                    kept[top].add_dropped(dropped, now);
                    continue;
                }
            } else if last.kind != ENTRY
                || last.event.id != id
                || !id.rule().pairs(last.event.sp, sp)
                || words::is_tail(word) && sp != 0
            {
                ceiling = NO_CEILING;
            } else if last.is_droppable {
                let length = now - last.event.time;
                top -= 1;
                kept[top].add_dropped(length, now);
                continue;
            } else {
                // This call has found its caller, so later ones at its depth will find the same.
                ceiling = id.rule().lowest_caller(last.event.sp);
            }
            top += 1;
            kept[top] = Kept {
                event: CallEvent { time: now, sp, id },
                ceiling,
                dropped: 0,
                until: now,
                words_after: (records.len() - index + beyond) as u32,
                kind,
                is_droppable,
                has_jumped: false,
            };
        }
        self.now = now;
        self.top = top;
    }
}
