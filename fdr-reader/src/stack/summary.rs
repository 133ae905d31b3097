//! Strikes the whole, plainly nested calls out of a buffer, without knowing the stack before it.
//!
//! What is left, the summary, takes a tracker to the same state as the whole buffer would. It is
//! a few dozen events for a usual buffer, so one thread can follow what all cores have reduced.

use fdr_core::record::{EndReason, MetaKind, Word};

use crate::clock::NEVER;
use crate::model::call::Visitor;
use crate::stack::words::{self, Bases, Meta};
use crate::stack::{Boundary, CallEvent, Context, IdInfo, NEAR, Tracker};

/// A `ceiling` under which nothing nests.
const NO_CEILING: u64 = 1 << 63;

#[derive(Clone, Copy, Default)]
struct Token {
    hit: CallEvent,
    /// An entry that nests under this stack pointer disturbs no frame.
    ceiling: u64,
    /// The time in the calls that were struck out after it.
    skipped: u64,
    /// The time of the last event before the next token.
    until: u64,
    /// How many words of the buffer follow its record.
    after: u32,
    kind: u8,
    /// It is an entry that can be struck out.
    plain: bool,
}

const ENTRY: u8 = 0;
/// Stands for the start of the buffer, and for custom events where nothing is struck out.
const NO_CALL: u8 = Word::META as u8;

/// What a buffer does to its thread's stack, and what it holds.
#[derive(Default)]
pub(crate) struct Summary {
    /// Each with the metadata that follows it.
    tokens: Vec<(Token, Box<[u64]>)>,
    /// The events inside a window.
    pub events: u64,
    /// The time of the last event.
    pub end: u64,
    pub thread_ended: bool,
    /// Function ids that the tables lack.
    pub unknown: Vec<u32>,
    /// A record runs past the end of the buffer.
    pub overrun: bool,
}

/// Scratch that one worker reuses.
#[derive(Default)]
pub(crate) struct Summarizer {
    /// Room for a token for each word.
    tokens: Vec<Token>,
    /// How many are in use.
    len: usize,
    spans: Vec<u32>,
}

impl Summarizer {
    /// Reduces the records of a buffer that began at `start`.
    pub fn reduce(&mut self, context: Context<'_>, records: &[u64], start: u64) -> Summary {
        let mut summary = self.run::<true>(context, records, start);
        if Boundary::any_between(context.marks, start, summary.end)
            || context.next_exitless(start) <= summary.end
        {
            // Both change which calls are open at their time, so all must stay.
            summary = self.run::<false>(context, records, start);
        } else if !Boundary::covers(context.marks, start) {
            summary.events = 0;
        }
        let notes = |token: &Token| {
            let after = &records[records.len() - token.after as usize..];
            let len = Meta::leading(after).map(|meta| meta.words).sum();
            after[..if token.kind == ENTRY { len } else { 0 }].into()
        };
        summary.tokens =
            self.tokens[..self.len].iter().map(|token| (*token, notes(token))).collect();
        summary.unknown.sort_unstable();
        summary.unknown.dedup();
        summary
    }

    fn run<const STRIKE: bool>(
        &mut self,
        context: Context<'_>,
        mut words: &[u64],
        start: u64,
    ) -> Summary {
        let mut summary = Summary::default();
        let mut scan = Scan { bases: Bases::new(context.clock), now: 0, top: 0 };
        let blank = |time| Token {
            hit: CallEvent { time, ..CallEvent::default() },
            ceiling: NO_CEILING,
            kind: NO_CALL,
            ..Token::default()
        };
        self.tokens.resize(self.tokens.len().max(words.len() + 1), Token::default());
        self.spans.resize(self.tokens.len(), 0);
        self.tokens[0] = blank(start);
        loop {
            let before = words.len();
            let (calls, ends) =
                words.split_at(pair_up::<STRIKE>(context.slots, words, &mut self.spans));
            scan.calls::<STRIKE>(context, &mut self.tokens, calls, &self.spans, ends.len());
            words = ends;
            summary.events += (before - words.len()) as u64;
            let Some(&word) = words.first() else { break };
            let Some(meta) = Meta::first(words) else {
                if u64::from_le(word) & 3 == Word::META {
                    summary.overrun = true;
                    break;
                }
                let id = words::function_id(u64::from_le(word));
                let known = context.slots.get(id).is_some_and(|slot| slot.has(IdInfo::KNOWN));
                summary.unknown.extend((!known).then_some(id as u32));
                words = &words[1..];
                continue;
            };
            words = &words[meta.words..];
            scan.bases.apply(context.clock, &meta);
            if meta.kind == MetaKind::END_OF_BUFFER {
                summary.thread_ended = meta.value == u64::from(EndReason::THREAD_ENDED.0);
            } else if meta.kind == MetaKind::EVENT
                && let Some(ticks) = meta.payload.first_chunk()
            {
                scan.now = scan.now.max(scan.bases.time(context.clock, u64::from_le_bytes(*ticks)));
                summary.events += 1;
                if !STRIKE {
                    scan.top += 1;
                    self.tokens[scan.top] = blank(scan.now);
                }
                self.tokens[scan.top].until = scan.now;
            }
        }
        if !STRIKE {
            let outside = |token: &&Token| !Boundary::covers(context.marks, token.hit.time);
            summary.events -= self.tokens[1..=scan.top].iter().filter(outside).count() as u64;
        }
        self.len = scan.top + 1;
        Summary { end: scan.now, ..summary }
    }
}

/// Where a reduction stands.
#[derive(Clone, Copy)]
struct Scan {
    bases: Bases,
    now: u64,
    /// The place of the last token.
    top: usize,
}

/// Counts the call records of shown functions that start `words`.
///
/// For each entry among them, `spans` gets the distance to its exit if all in between nests plainly,
/// and otherwise 0. This loop sees every event, so it works on the records as they are.
#[inline(never)]
fn pair_up<const STRIKE: bool>(slots: &[IdInfo], words: &[u64], spans: &mut [u32]) -> usize {
    const STACK_SHIFT: u32 = fdr_core::FunctionId::BITS;
    // The open entries form a list: each one's span holds the place of the one before it, plus one.
    let (mut open, mut open_tag, mut time, spans) = (0, 0, 0, &mut spans[..words.len()]);
    let abandon = |spans: &mut [u32], open: &mut usize| {
        while *open != 0 {
            *open = std::mem::take(&mut spans[*open - 1]) as usize;
        }
    };
    let is_shown =
        |word| slots.get(words::function_id(word)).is_some_and(|at| at.has(IdInfo::SHOWN));
    let mut index = 0;
    while let Some(word) = words.get(index).map(|&word| u64::from_le(word)) {
        let (tag, in_order) = ((word >> 32) as u32, word as u32 | 3 >= time);
        time = word as u32;
        if word & 1 == 1 && tag == open_tag && open != 0 && in_order {
            let entry = open - 1;
            open = std::mem::replace(&mut spans[entry], (index - entry) as u32) as usize;
            open_tag = (u64::from_le(words[open.saturating_sub(1)]) >> 32) as u32;
        } else if word & 3 == Word::META || !is_shown(word) {
            break;
        } else if word & 1 == 0 {
            let below = (open_tag >> STACK_SHIFT).wrapping_sub(tag >> STACK_SHIFT);
            if below.wrapping_sub(1) >= (NEAR / 8) as u32 - 1 || !in_order || !STRIKE {
                abandon(spans, &mut open);
            }
            spans[index] = open as u32;
            (open, open_tag) = (index + 1, tag);
        } else {
            abandon(spans, &mut open);
        }
        index += 1;
    }
    abandon(spans, &mut open);
    index
}

impl Scan {
    /// Takes call records that [`pair_up`] has seen, and that `beyond` more words follow.
    #[inline(never)]
    fn calls<const STRIKE: bool>(
        &mut self,
        context: Context<'_>,
        tokens: &mut [Token],
        words: &[u64],
        spans: &[u32],
        beyond: usize,
    ) {
        let (Scan { bases, mut now, mut top }, mut index) = (*self, 0);
        let near = bases.epoch.narrow();
        while let Some(word) = words.get(index).map(|&word| u64::from_le(word)) {
            let (slot, kind) = (context.slots[words::function_id(word)], word as u8 & 3);
            let span = spans[index] as usize;
            index += 1;
            now = now.max(bases.epoch.at(word));
            let (sp, last) = (bases.stack_pointer(word), &tokens[top]);
            let (mut ceiling, mut plain) = (sp, false);
            if kind == ENTRY {
                plain = STRIKE && slot.nests(last.ceiling, sp, NEAR);
                if plain && span > 0 {
                    let (began, exit) = (now, u64::from_le(words[index - 1 + span]));
                    (now, index) = (now.max(bases.epoch.at(exit)), index + span);
                    let mut skipped = now - began;
                    // A loop calls one function again and again, and each call is as plain as the first.
                    while let Some(clock) = near
                        && let [next, ..] = words[index..]
                        && (u64::from_le(next) ^ word) & !0xffff_fffc == 0
                        && let span @ 1.. = spans[index] as usize
                        && let began = clock.at(u64::from_le(next))
                        && (now..NEVER / 2).contains(&began)
                    {
                        now = clock.at(u64::from_le(words[index + span]));
                        (skipped, index) = (skipped + (now - began), index + span + 1);
                    }
                    (tokens[top].skipped, tokens[top].until) = (tokens[top].skipped + skipped, now);
                    continue;
                }
            } else if last.kind != ENTRY || last.hit.slot != slot || !slot.pairs(last.hit.sp, sp) {
                ceiling = NO_CEILING;
            } else if last.plain {
                let length = now - last.hit.time;
                top -= 1;
                (tokens[top].skipped, tokens[top].until) = (tokens[top].skipped + length, now);
                continue;
            } else {
                // This call has found its caller, so later ones at its depth will find the same.
                ceiling = last.hit.sp.wrapping_add(slot.gap());
            }
            top += 1;
            let (hit, after) =
                (CallEvent { time: now, sp, slot }, (words.len() - index + beyond) as u32);
            tokens[top] = Token { hit, ceiling, skipped: 0, until: now, after, kind, plain };
        }
        (self.now, self.top) = (now, top);
    }
}

impl Summary {
    /// Takes `tracker` past the buffer, or gives how many words at its end it must still be fed.
    ///
    /// That happens where the thread has several stacks, and calls that looked plain may not be.
    pub fn apply(
        &self,
        context: Context<'_>,
        tracker: &mut Tracker,
        visitor: &mut impl Visitor,
    ) -> Option<usize> {
        for (token, notes) in &self.tokens {
            if token.kind == NO_CALL {
                tracker.pass_marks(context, token.hit.time, visitor);
            } else {
                tracker.step(context, token.kind.into(), token.hit, notes, visitor);
            }
            if token.skipped > 0 && !tracker.is_calm_under(token.ceiling) {
                return Some(token.after as usize);
            }
            tracker.skip(token.skipped, token.until);
        }
        None
    }
}
