//! The fast path, for visitors that need no frames: calls that plainly nest and return.
//!
//! It does what [`Stacks`] would, on a small stack of its own, and stops at the first record that
//! needs anything more. `benches/reader.sh` measures it.

use fdr_core::nesting::{self, NEAR};

use super::bases::Bases;
use super::ids::IdInfo;
use super::stacks::Stacks;
use super::tail_call;
use super::visitor::Visitor;
use crate::format::words;
use crate::model::Frame;

/// A power of two, so that indices need no check.
const DEPTH: usize = 64;

#[derive(Clone, Copy, Default)]
struct OpenCall {
    sp: u64,
    since: u64,
    children: u64,
    /// The tag of its entry, which its exit repeats.
    tag: u32,
    id: IdInfo,
}

/// Room for the calls that are open. It holds nothing between two runs.
pub(super) struct FastPath([OpenCall; DEPTH]);

impl FastPath {
    pub fn new() -> Self {
        FastPath([OpenCall::default(); DEPTH])
    }

    /// Takes the plain records before the time `until` at the start of `words`, and gives the rest.
    #[inline(never)]
    pub fn run<'a>(
        &mut self,
        stacks: &mut Stacks,
        ids: &[IdInfo],
        bases: Bases,
        until: u64,
        words: &'a [u64],
        visitor: &mut impl Visitor,
    ) -> &'a [u64] {
        let Some(clock) = bases.epoch.narrow() else { return words };
        if !stacks.frames.in_window() {
            return words;
        }
        let open = &mut self.0;
        // The first call stands for the top frame.
        open[0] = OpenCall { sp: stacks.frames.top().sp, ..OpenCall::default() };
        let was_empty = stacks.is_empty();
        let mut now = stacks.now();
        let mut depth = 0;
        let mut rest = words;
        while let [word, next, ..] = *rest {
            let word = u64::from_le(word);
            let time = clock.at(word);
            if words::is_meta(u64::from_le(next)) || time < now || time >= until {
                break;
            }
            let top = &open[depth % DEPTH];
            let tag = words::tag(word);
            if words::is_exit(word) {
                if top.tag != tag || depth == 0 {
                    break;
                }
                if words::is_tail(word)
                    && !is_plain_tail_call(ids, time, clock.at(u64::from_le(next)), next)
                {
                    break;
                }
                let total = time - top.since;
                visitor.fast_time(time);
                visitor.fast_exit(top.id.function(), total, total - top.children);
                depth -= 1;
                open[depth % DEPTH].children += total;
            } else {
                let sp = bases.stack_pointer(word);
                let is_under_top = nesting::nests_by_any_rule(top.sp, sp, 2 * NEAR);
                let Some(&id) = ids.get(words::function_id(word)) else { break };
                let nests = is_under_top || sp == 0 || depth == 0 && was_empty;
                if !nests || words::is_meta(word) || !id.is_shown() || depth == DEPTH - 1 {
                    break;
                }
                // Most calls are leaves, which need no place on the stack.
                if let [_, _, after, ..] = *rest
                    && words::is_return_of(word, u64::from_le(next))
                    && !words::is_meta(u64::from_le(after))
                    && let end = clock.at(u64::from_le(next))
                    && (time..until).contains(&end)
                {
                    visitor.fast_entry(id.function());
                    visitor.fast_time(end);
                    visitor.fast_exit(id.function(), end - time, end - time);
                    open[depth % DEPTH].children += end - time;
                    (now, rest) = (end, &rest[2..]);
                    continue;
                }
                depth += 1;
                open[depth % DEPTH] = OpenCall { sp, since: time, children: 0, tag, id };
                visitor.fast_entry(id.function());
            }
            now = time;
            rest = &rest[1..];
        }
        stacks.skip(open[0].children, now);
        stacks.frames.extend(
            open[1..=depth].iter().map(|call| Frame {
                children: call.children,
                ..call.id.frame(call.sp, call.since)
            }),
        );
        rest
    }
}

/// Whether the record `next`, at `next_time`, ends a tail call at its jump.
#[inline]
fn is_plain_tail_call(ids: &[IdInfo], jump: u64, next_time: u64, next: u64) -> bool {
    let is_shown = ids.get(words::function_id(u64::from_le(next))).is_some_and(|id| id.is_shown());
    is_shown && !tail_call::takes_time(jump, next_time)
}
