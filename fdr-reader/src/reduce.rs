//! Strikes the whole, plainly nested calls out of a buffer, without knowing the stack before it.
//!
//! What is left, the residue, takes a machine to the same state as the whole buffer would. It is
//! a few dozen events for a usual buffer, so one thread can follow what all cores have reduced.

use fdr_core::record::{EndReason, MetaKind, Word};

use crate::machine::words::{self, Bases, Meta};
use crate::machine::{Context, Hit, Machine, Mark, NEAR, Slot};

/// A `ceiling` under which nothing nests.
const NO_CEILING: u64 = 1 << 63;

#[derive(Clone, Copy, Default)]
struct Token {
    hit: Hit,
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
pub(crate) struct Residue {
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

/// Space that one worker reuses.
#[derive(Default)]
pub(crate) struct Reducer(Vec<Token>);

impl Reducer {
    /// Reduces the records of a buffer that began at `start`.
    pub fn reduce(&mut self, context: Context<'_>, records: &[u64], start: u64) -> Residue {
        let mut residue = self.run::<true>(context, records, start);
        if Mark::any_between(context.marks, start, residue.end) {
            // A mark acts on the calls that are open at its time, so all must stay.
            residue = self.run::<false>(context, records, start);
        } else if !Mark::covers(context.marks, start) {
            residue.events = 0;
        }
        let notes = |token: &Token| {
            let after = &records[records.len() - token.after as usize..];
            let len = Meta::leading(after).map(|meta| meta.words).sum();
            after[..if token.kind == ENTRY { len } else { 0 }].into()
        };
        residue.tokens = self.0.iter().map(|token| (*token, notes(token))).collect();
        residue.unknown.sort_unstable();
        residue.unknown.dedup();
        residue
    }

    fn run<const STRIKE: bool>(
        &mut self,
        context: Context<'_>,
        mut words: &[u64],
        start: u64,
    ) -> Residue {
        let (mut residue, mut bases, mut events) = (Residue::default(), Bases::default(), 0);
        let blank = |time| Token {
            hit: Hit { time, ..Hit::default() },
            ceiling: NO_CEILING,
            kind: NO_CALL,
            ..Token::default()
        };
        let counts = |time| u64::from(STRIKE || Mark::covers(context.marks, time));
        let mut tokens = std::mem::take(&mut self.0);
        tokens.clear();
        let (mut top, mut now) = (blank(start), 0);
        while let [word, rest @ ..] = words {
            let word = u64::from_le(*word);
            if word & 3 == Word::META {
                let Some(meta) = Meta::first(words) else {
                    residue.overrun = true;
                    break;
                };
                words = &words[meta.words..];
                bases.apply(&meta);
                if meta.kind == MetaKind::END_OF_BUFFER {
                    residue.thread_ended = meta.value == u64::from(EndReason::THREAD_ENDED.0);
                } else if meta.kind == MetaKind::EVENT
                    && let Some(ticks) = meta.payload.first_chunk()
                {
                    now = now.max(context.clock.at(u64::from_le_bytes(*ticks)));
                    events += counts(now);
                    if !STRIKE {
                        tokens.push(std::mem::replace(&mut top, blank(now)));
                    }
                    top.until = now;
                }
                continue;
            }
            words = rest;
            let id = words::function_id(word);
            let slot = context.slots.get(id).copied().unwrap_or_default();
            if !slot.has(Slot::SHOWN) {
                residue.unknown.extend((!slot.has(Slot::KNOWN)).then_some(id as u32));
                continue;
            }
            now = now.max(context.clock.at(bases.ticks(word)));
            events += counts(now);
            let (sp, kind) = (bases.stack_pointer(word), word as u8 & 3);
            let (mut ceiling, mut plain) = (sp, false);
            if kind == ENTRY {
                plain = STRIKE && slot.nests(top.ceiling, sp, NEAR);
            } else if top.kind != ENTRY || top.hit.slot != slot || !slot.pairs(top.hit.sp, sp) {
                ceiling = NO_CEILING;
            } else if top.plain {
                let length = now - top.hit.time;
                top = tokens.pop().unwrap_or(top);
                (top.skipped, top.until) = (top.skipped + length, now);
                continue;
            } else {
                // This call has found its caller, so later ones at its depth will find the same.
                ceiling = top.hit.sp.wrapping_add(slot.gap());
            }
            tokens.push(top);
            let (hit, after) = (Hit { time: now, sp, slot }, rest.len() as u32);
            top = Token { hit, ceiling, skipped: 0, until: now, after, kind, plain };
        }
        tokens.push(top);
        self.0 = tokens;
        Residue { events, end: now, ..residue }
    }
}

impl Residue {
    /// Takes `machine` past the buffer, or gives how many words at its end it must still be fed.
    ///
    /// That happens where the thread has several stacks, and calls that looked plain may not be.
    pub fn apply(&self, context: Context<'_>, machine: &mut Machine) -> Option<usize> {
        for (token, notes) in &self.tokens {
            if token.kind == NO_CALL {
                machine.pass_marks(context, token.hit.time, &mut ());
            } else {
                machine.step(context, token.kind.into(), token.hit, notes, &mut ());
            }
            if token.skipped > 0 && !machine.is_calm_under(token.ceiling) {
                return Some(token.after as usize);
            }
            machine.skip(token.skipped, token.until);
        }
        None
    }
}
