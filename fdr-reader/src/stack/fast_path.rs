//! The tracker's fastest path, for visitors that need no frames: calls that plainly nest and return.
//!
//! It does what [`Tracker::step`] would, on a small stack of its own, and stops at the first record that
//! needs anything more. `benches/reader.sh` measures it.

use fdr_core::record::Word;

use super::words::{self, Bases};
use super::{Context, Frame, IdInfo, NEAR, Tracker};
use crate::model::call::Visitor;

const DEPTH: usize = 64;

#[derive(Clone, Copy, Default)]
struct Open {
    sp: u64,
    since: u64,
    children: u64,
    /// The high half of its entry record, which its exit repeats.
    tag: u32,
    slot: IdInfo,
}

/// The first place stands for the tracker's top frame.
pub(super) struct PlainStack([Open; DEPTH]);

impl Default for PlainStack {
    fn default() -> Self {
        PlainStack([Open::default(); DEPTH])
    }
}

impl Tracker {
    /// Takes the plain records at the start of `words`, and gives the rest.
    #[inline(never)]
    pub(super) fn run_plain<'a>(
        &mut self,
        context: &Context<'_>,
        bases: Bases,
        words: &'a [u64],
        PlainStack(stack): &mut PlainStack,
        visitor: &mut impl Visitor,
    ) -> &'a [u64] {
        let Some(clock) = bases.epoch.narrow().filter(|_| self.live) else {
            return words;
        };
        let rootless = self.frames.len() == self.floor && self.parked.is_empty();
        stack[0] = Open { sp: self.frames[self.frames.len() - 1].sp, ..Open::default() };
        let (slots, mark) =
            (context.slots, self.next_mark_time.min(context.next_exitless(self.now)));
        let (mut now, mut depth, mut rest) = (self.now, 0, words);
        while let [word, next, ..] = *rest {
            let (word, time) = (u64::from_le(word), clock.at(u64::from_le(word)));
            if u64::from_le(next) & 3 == Word::META || time < now || time >= mark {
                break;
            }
            let (top, tag) = (&stack[depth % DEPTH], (word >> 32) as u32);
            if word & 1 == 1 {
                if top.tag != tag || depth == 0 {
                    break;
                }
                let total = time - top.since;
                visitor.fast_exit(top.slot.function(), total, total - top.children);
                depth -= 1;
                stack[depth % DEPTH].children += total;
            } else {
                let sp = bases.stack_pointer(word);
                let nests = top.sp.wrapping_sub(sp).wrapping_sub(8) < 2 * NEAR - 8;
                let Some(&slot) = slots.get(words::function_id(word)) else { break };
                if !(nests || sp == 0 || depth == 0 && rootless)
                    || word & 3 == Word::META
                    || !slot.has(IdInfo::SHOWN)
                    || depth == DEPTH - 1
                {
                    break;
                }
                depth += 1;
                stack[depth % DEPTH] = Open { sp, since: time, children: 0, tag, slot };
                visitor.fast_entry(slot.function());
            }
            (now, rest) = (time, &rest[1..]);
        }
        self.skip(stack[0].children, now);
        self.frames.extend(stack[1..=depth].iter().map(|open| Frame {
            children: open.children,
            ..Frame::new(open.slot.function(), open.slot.0 & IdInfo::INEXACT, open.sp, open.since)
        }));
        rest
    }
}
