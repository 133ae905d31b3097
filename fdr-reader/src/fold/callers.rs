//! Remembers the stack at which each of a thread's buffers began. A call is kept once, with a range of buffers.

use std::collections::VecDeque;

use fdr_core::watched;
use zerocopy::IntoBytes;

use crate::clock::Clock;
use crate::model::{Caller, Frame};

/// The outermost frames of a stack that are remembered, and the ended calls of a thread.
const MOST_OPEN: usize = 1 << 16;
const MOST_ENDED: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Kept {
    caller: Caller,
    depth: usize,
    /// The first buffer that began inside it, and the last if it has ended.
    sequences: [u32; 2],
}

#[derive(Default)]
pub(super) struct History {
    /// The stack of the latest buffer.
    open: Vec<Kept>,
    /// In order of their ends.
    ended: VecDeque<Kept>,
    /// The first buffer that is remembered, and the latest.
    sequences: Option<[u32; 2]>,
    /// The first buffer whose stack may lack calls.
    broken_from: Option<u32>,
}

impl History {
    /// Notes that the buffer with this number begins at `stack`. `follows_gap` says that earlier ones were missed.
    pub fn begin(&mut self, sequence: u32, stack: &[Frame], follows_gap: bool) {
        let [first, last] = self.sequences.unwrap_or([sequence; 2]);
        self.sequences = Some([first, sequence]);
        if follows_gap || stack.len() > MOST_OPEN {
            self.broken_from.get_or_insert(sequence);
        }
        let callers = stack.iter().take(MOST_OPEN).map(Caller::of);
        let same = self
            .open
            .iter()
            .zip(callers.clone())
            .take_while(|(kept, now)| kept.caller == *now)
            .count();
        self.ended.extend(
            self.open
                .drain(same..)
                .map(|kept| Kept { sequences: [kept.sequences[0], last], ..kept }),
        );
        let new = callers.enumerate().skip(same);
        self.open.extend(new.map(|(depth, caller)| Kept {
            caller,
            depth,
            sequences: [sequence, u32::MAX],
        }));
        if let Some(extra) = self.ended.len().checked_sub(MOST_ENDED + 1) {
            self.forget_before(self.ended[extra].sequences[1].saturating_add(1));
        }
    }

    pub fn forget_before(&mut self, sequence: u32) {
        while self.ended.pop_front_if(|kept| kept.sequences[1] < sequence).is_some() {}
        if let Some([first, last]) = &mut self.sequences {
            *first = sequence.clamp(*first, *last);
        }
    }

    /// All that are kept, outermost first.
    fn by_depth(&self) -> Vec<&Kept> {
        let mut all: Vec<_> = self.open.iter().chain(&self.ended).collect();
        all.sort_by_key(|kept| kept.depth);
        all
    }

    /// The stack at which a buffer began, if that is remembered, and whether it is whole.
    pub fn at(&self, sequence: u32) -> Option<(Vec<Caller>, bool)> {
        let holds = |[first, last]: [u32; 2]| (first..=last).contains(&sequence);
        let callers = self
            .by_depth()
            .into_iter()
            .filter(|kept| holds(kept.sequences))
            .map(|kept| kept.caller);
        holds(self.sequences?)
            .then(|| (callers.collect(), self.broken_from.is_none_or(|broken| sequence < broken)))
    }

    /// Adds the thread's part of a Callers block.
    pub fn write(&self, thread: u32, clock: &Clock, payload: &mut Vec<u8>) {
        let Some(sequences) = self.sequences else { return };
        let all = self.by_depth();
        // A thread's first buffer needs no word unless it was forked.
        if all.is_empty() && sequences == [0, 0] {
            return;
        }
        let front = watched::Callers {
            thread: thread.into(),
            sequences: sequences.map(Into::into),
            whole_until: self.broken_from.unwrap_or(u32::MAX).into(),
            count: (all.len() as u64).into(),
        };
        payload.extend(front.as_bytes());
        for Kept { caller, sequences, .. } in all {
            let entry = watched::Caller {
                start: clock.nominal_ticks(caller.start).into(),
                stack_pointer: caller.sp.into(),
                sequences: sequences.map(Into::into),
                function: caller.function.0.into(),
                flags: (caller.flags & Caller::FLAGS).into(),
            };
            payload.extend(entry.as_bytes());
        }
    }
}
