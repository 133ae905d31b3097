//! One thread, as far as it has been folded.

use super::callers::History;
use super::sums::Sums;
use crate::model::{Caller, Ending, Frame, Wait};
use crate::stack::{Context, Tracker, Visitor, Waits};

pub(super) struct Folded {
    pub pid: u32,
    /// Nothing before its first buffer, and once it has ended.
    pub tracker: Option<Tracker>,
    /// The number of its latest buffer.
    pub sequence: Option<u32>,
    /// The words and the events of that which have been taken.
    pub taken: (usize, u64),
    /// Those that the sums do not wholly have yet.
    pub waits: Vec<Wait>,
    told_until: u64,
    pub history: History,
    /// Whether it began inside calls of its parent.
    pub is_forked: bool,
}

impl Folded {
    pub fn new(pid: u32) -> Folded {
        let history = History::default();
        Folded {
            pid,
            tracker: None,
            sequence: None,
            taken: (0, 0),
            waits: Vec::new(),
            told_until: 0,
            history,
            is_forked: false,
        }
    }

    /// Runs `work` with `sums` turned to this thread.
    pub fn with<'a>(
        &mut self,
        sums: &'a mut Sums,
        work: impl FnOnce(&mut Option<Tracker>, &mut Waits<'_, &'a mut Sums>),
    ) {
        let mut visitor = Waits { visitor: sums, rest: &self.waits, told_until: self.told_until };
        visitor.restore(self.tracker.as_ref().map_or(&[], Tracker::visible));
        work(&mut self.tracker, &mut visitor);
        if let Some(tracker) = &mut self.tracker {
            visitor.passes(tracker.visible(), tracker.now());
            visitor.release(tracker.visible());
            // Nobody knows where those calls began.
            tracker.take_ended_ancestors();
        }
        let (told, told_until) = (self.waits.len() - visitor.rest.len(), visitor.told_until);
        self.waits.drain(..told);
        self.told_until = told_until;
    }

    /// Goes on at `start` inside `callers`.
    pub fn start(&mut self, sums: &mut Sums, context: Context<'_>, start: u64, callers: &[Caller]) {
        self.with(sums, |tracker, visitor| {
            *tracker = Some(Tracker::start(context, start, (&[], callers), visitor))
        });
    }

    /// Ends the open calls at `end`, or at the last event if that is later.
    pub fn finish(&mut self, sums: &mut Sums, context: Context<'_>, end: u64, ending: Ending) {
        self.with(sums, |tracker, visitor| {
            if let Some(mut tracker) = tracker.take() {
                tracker.finish(context, end, ending, visitor);
            }
        });
    }

    /// Goes on at `start` after records that were missed, inside the calls that were open before those.
    pub fn jump(&mut self, sums: &mut Sums, context: Context<'_>, start: u64) {
        let presumed = |frame| {
            let caller = Caller::of(frame);
            Caller { flags: caller.flags | Frame::PRESUMED, ..caller }
        };
        let callers: Vec<_> =
            self.tracker.iter().flat_map(Tracker::visible).map(presumed).collect();
        self.finish(sums, context, 0, Ending::Open);
        self.start(sums, context, start, &callers);
    }

    /// A copy whose calls can be ended, with a wait that the thread is still in.
    pub fn trial(&self, wait: Option<Wait>) -> Folded {
        let waits = self.waits.iter().copied().chain(wait).collect();
        Folded {
            tracker: self.tracker.clone(),
            waits,
            told_until: self.told_until,
            ..Folded::new(self.pid)
        }
    }
}
