//! Decodes a thread's buffers, and gives its [`Stacks`] each record and each boundary in order of time.

use fdr_core::Nanos;
use fdr_core::metadata::{Standalone, Trailer};
use fdr_core::record::{Meta, TaskEnd};
use fdr_core::tasks::Links;

use super::bases::Bases;
use super::boundary::{BoundaryCursor, BoundaryKind};
use super::context::Context;
use super::fast_path::FastPath;
use super::ids::CallEvent;
use super::stacks::Stacks;
use super::switches::ProcessSwitches;
use super::tail_call;
use super::visitor::Visitor;
use crate::format::words;
use crate::model::{Caller, Ending, Entry, Event, Frame, FunctionIndex, Outcome, Task};

/// Follows one thread through buffers that have no gap between them.
///
/// Each call must be given the same [`Context`].
#[derive(Clone, Debug)]
pub(crate) struct Tracker {
    stacks: Stacks,
    boundaries: BoundaryCursor,
    /// A tail call that was the last event. Its exit waits for the next.
    tail_call: Option<CallEvent>,
}

impl Tracker {
    /// A tracker at `start`, inside the calls of `ancestors`, which are innermost first, and inside those of
    /// `callers`, which are outermost first.
    pub fn start(
        context: Context<'_>,
        start: u64,
        (ancestors, callers): (&[FunctionIndex], &[Caller]),
        visitor: &mut impl Visitor,
    ) -> Self {
        let mut stacks = Stacks::new(start, ProcessSwitches::new(context.switches, context.pid));
        stacks.frames.insert_ancestors(ancestors);
        stacks.frames.insert_callers(callers);
        if context.boundaries.in_window(start) {
            stacks.open_window(visitor);
        }
        Tracker {
            stacks,
            boundaries: BoundaryCursor::after(context.boundaries, start),
            tail_call: None,
        }
    }

    /// Takes up a context that has more switches, all of them later than the earlier ones.
    pub fn renew(&mut self, context: Context<'_>) {
        self.boundaries.renew(context.boundaries);
        self.stacks.renew(ProcessSwitches::new(context.switches, context.pid));
    }

    /// Applies the first `count` switches, which are all until `time`, for a context that will lack them.
    pub fn forget_switches(
        &mut self,
        context: Context<'_>,
        (count, time): (usize, u64),
        visitor: &mut impl Visitor,
    ) {
        if self.boundaries.next_time() <= time {
            self.pass_boundaries(context, time, visitor);
        }
        self.boundaries.forget(count);
    }

    /// Puts `ancestors` under the frames of a tracker that was started without them.
    pub fn insert_ancestors(&mut self, ancestors: &[FunctionIndex]) {
        self.stacks.frames.insert_ancestors(ancestors);
    }

    /// The functions of the exits without entries since the last call, innermost first.
    pub fn take_ended_ancestors(&mut self) -> Vec<FunctionIndex> {
        self.stacks.take_ended_ancestors()
    }

    /// The time of the latest event.
    pub fn now(&self) -> u64 {
        self.stacks.now()
    }

    /// The frames that the visitor has been told of.
    pub fn visible(&self) -> &[Frame] {
        self.stacks.frames.visible()
    }

    pub fn depth(&self) -> usize {
        self.stacks.frames.end() - 1
    }

    /// About how many bytes a clone takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.stacks.heap_size()
    }

    /// Takes one buffer's records.
    pub fn feed(&mut self, context: Context<'_>, records: &[u64], visitor: &mut impl Visitor) {
        self.feed_from(context, Bases::new(context.clock), records, visitor);
    }

    /// Takes the last `len` words of a buffer's records.
    pub fn feed_rest(
        &mut self,
        context: Context<'_>,
        records: &[u64],
        len: usize,
        visitor: &mut impl Visitor,
    ) {
        let mut bases = Bases::new(context.clock);
        let mut rest = records;
        while rest.len() > len {
            if let Some((meta, after)) = words::split_meta(rest) {
                bases.apply(context.clock, &meta);
                rest = after;
            } else {
                rest = &rest[1..];
            }
        }
        self.feed_from(context, bases, rest, visitor);
    }

    fn feed_from<V: Visitor>(
        &mut self,
        context: Context<'_>,
        mut bases: Bases,
        mut rest: &[u64],
        visitor: &mut V,
    ) {
        let mut fast_path = FastPath::new();
        loop {
            if V::TAKES_FAST_PATH && self.tail_call.is_none() && starts_with_two_calls(rest) {
                let until = self
                    .boundaries
                    .next_time()
                    .min(context.next_exitless(self.now()))
                    .min(visitor.fast_until());
                rest = fast_path.run(&mut self.stacks, context.ids, bases, until, rest, visitor);
            }
            let [word, after @ ..] = rest else { return };
            let word = u64::from_le(*word);
            if words::is_meta(word) {
                let Some((meta, after)) = words::split_meta(rest) else { return };
                rest = after;
                bases.apply(context.clock, &meta);
                self.metadata(context, &bases, &meta, visitor);
                continue;
            }
            rest = after;
            let id = context.ids.get(words::function_id(word)).copied().unwrap_or_default();
            if id.is_shown() {
                let event =
                    CallEvent { time: bases.epoch.at(word), sp: bases.stack_pointer(word), id };
                self.step(context, word, event, after, visitor);
            }
        }
    }

    /// Takes one entry or exit. `kind` has the two low bits of its record, and `after` the words that
    /// follow that.
    #[inline(always)]
    pub(super) fn step(
        &mut self,
        context: Context<'_>,
        kind: u64,
        mut event: CallEvent,
        after: &[u64],
        visitor: &mut impl Visitor,
    ) {
        if event.time >= self.boundaries.next_time() || self.tail_call.is_some() {
            self.pass_boundaries(context, event.time, visitor);
        }
        event.time = event.time.max(self.now());
        if words::is_exit(kind) && context.clock.is_coarse() {
            self.take_precise_time(context, true, event, after);
        }
        if words::is_tail(kind) && event.sp != 0 && self.stacks.is_of_top(event) {
            self.stacks.advance(event.time);
            self.tail_call = Some(event);
        } else if words::is_exit(kind) {
            let mut ending = if words::is_tail(kind) { Ending::TailCall } else { Ending::Returned };
            if words::starts_with_meta(after) && self.take_trailer(event, after).is_unwound {
                ending = Ending::Panicked;
            }
            self.stacks.exit(event, ending, visitor);
        } else {
            self.stacks.enter(event, after, visitor);
            if context.clock.is_coarse() {
                self.take_precise_time(context, false, event, after);
            }
            if event.id.is_inexact() && !context.exitless.is_empty() {
                self.end_if_exitless(context.exitless, event, visitor);
            }
        }
    }

    /// Gives the top frame the precise time that follows its entry or its exit, if one does.
    #[inline(never)]
    fn take_precise_time(
        &mut self,
        context: Context<'_>,
        is_exit: bool,
        event: CallEvent,
        after: &[u64],
    ) {
        let Some(ticks) = Trailer::read(bytemuck::cast_slice(after)).precise else { return };
        let frame = if is_exit {
            self.stacks.frames.innermost_of(event)
        } else {
            Some(self.stacks.frames.top_mut())
        };
        if let Some(frame) = frame {
            frame.set_precise(is_exit, context.clock.at(ticks.0));
        }
    }

    /// Reads what follows an exit, and gives its frame the result.
    #[cold]
    fn take_trailer<'a>(&mut self, exit: CallEvent, after: &'a [u64]) -> Trailer<'a> {
        let trailer = Trailer::read(bytemuck::cast_slice(after));
        if self.stacks.is_of_top(exit) {
            self.stacks.frames.top_mut().annotate_exit(&trailer);
        }
        trailer
    }

    /// Ends the call that `event` has just begun, if it is one of `exitless`.
    #[inline(never)]
    fn end_if_exitless(
        &mut self,
        exitless: &[Entry],
        event: CallEvent,
        visitor: &mut impl Visitor,
    ) {
        let entry = Entry { time: event.time, sp: event.sp, function: event.id.function() };
        if exitless.binary_search(&entry).is_ok() {
            self.stacks.frames.end_top(event.time, Ending::SwitchedOff, visitor);
        }
    }

    /// Whether whole calls under `ceiling` would leave the frames as they are.
    pub(super) fn can_skip_under(&self, ceiling: u64) -> bool {
        self.stacks.can_skip_under(ceiling)
    }

    /// Stands for such calls, `length` in all and over by `until`, of which some may include a tail call.
    pub(super) fn skip(&mut self, length: u64, until: u64, has_jumped: bool) {
        if has_jumped {
            self.stacks.frames.top_mut().flags |= Frame::HAS_JUMPED_CALLEE;
        }
        self.stacks.skip(length, until);
    }

    #[inline(never)]
    fn metadata(
        &mut self,
        context: Context<'_>,
        bases: &Bases,
        meta: &Meta<'_>,
        visitor: &mut impl Visitor,
    ) {
        match Standalone::read(meta) {
            Some(Standalone::NewBuffer(ticks)) => {
                self.pass_boundaries(context, bases.time(context.clock, ticks.0), visitor);
            }
            Some(Standalone::Event { ticks, kind, bytes }) => {
                self.advance(context, bases.time(context.clock, ticks.0), visitor);
                if self.stacks.frames.in_window() {
                    let time = Nanos(self.now());
                    visitor.event(&Event { time, kind, bytes, callers: self.visible() });
                }
            }
            Some(Standalone::TaskEnd(id, end, links)) => {
                if let Some(task) = task(context, bases, (id, links), end) {
                    visitor.task(&task);
                }
            }
            Some(Standalone::Usage(id, usage)) => {
                if let Some(id) = context.ids.get(id as usize).filter(|id| id.is_shown()) {
                    visitor.usage(
                        id.function(),
                        bases.time(context.clock, usage.start.get()),
                        usage,
                    );
                }
            }
            Some(Standalone::EndOfBuffer { .. } | Standalone::Forked(..)) | None => {}
        }
    }

    /// Applies what comes before an event at `time`: the boundaries, and the end of a tail call.
    #[inline(never)]
    pub(super) fn pass_boundaries(
        &mut self,
        context: Context<'_>,
        time: u64,
        visitor: &mut impl Visitor,
    ) {
        if let Some(mut exit) = self.tail_call.take() {
            if tail_call::takes_time(exit.time, time) {
                self.pass_boundaries(context, time, visitor);
                exit.time = time;
                // A switch may have ended it.
                if !self.stacks.is_of_top(exit) {
                    return;
                }
                self.stacks.frames.note_jump();
            }
            self.stacks.exit(exit, Ending::TailCall, visitor);
        }
        while let Some(boundary) = self.boundaries.pass(context.boundaries, time) {
            match &boundary.kind {
                BoundaryKind::Open => {
                    self.stacks.advance(boundary.time);
                    self.stacks.open_window(visitor);
                }
                BoundaryKind::Close => {
                    let end = self.now().max(boundary.time - 1);
                    self.stacks.close_window(end, Ending::Open, visitor);
                }
                BoundaryKind::Switch(switch) if switch.pid == context.pid => {
                    self.stacks.switch(switch, visitor);
                }
                BoundaryKind::Switch(_) => {}
            }
        }
    }

    /// Moves to `time`, unless that is in the past.
    fn advance(&mut self, context: Context<'_>, time: u64, visitor: &mut impl Visitor) {
        self.pass_boundaries(context, time, visitor);
        self.stacks.advance(time);
    }

    /// After the last record, tells the visitor of the open frames that may have returned.
    pub fn report_exitless(&self, thread_ended: bool, visitor: &mut impl Visitor) {
        let Some(exit) = self.tail_call else {
            return self.stacks.report_exitless(thread_ended, visitor);
        };
        let mut stacks = self.stacks.clone();
        stacks.exit(exit, Ending::TailCall, &mut ());
        stacks.report_exitless(thread_ended, visitor);
    }

    /// Ends what is still open after the last record, at `end` or when the window closes.
    pub fn finish(
        &mut self,
        context: Context<'_>,
        end: u64,
        ending: Ending,
        visitor: &mut impl Visitor,
    ) {
        self.advance(context, end, visitor);
        self.stacks.close_window(self.now(), ending, visitor);
    }
}

/// With less, the fast path would stop at once.
#[inline]
fn starts_with_two_calls(records: &[u64]) -> bool {
    let [first, second, ..] = *records else { return false };
    !words::is_meta(u64::from_le(first)) && !words::is_meta(u64::from_le(second))
}

/// The task of a TaskEnd record, unless its function is hidden or it ended outside the windows.
fn task(
    context: Context<'_>,
    bases: &Bases,
    (id, links): (u64, Links),
    record: &TaskEnd,
) -> Option<Task> {
    let function = context.ids.get(record.function.get() as usize)?;
    let end = bases.time(context.clock, record.end.get());
    if !function.is_shown() || !context.boundaries.in_window(end) {
        return None;
    }
    let start = bases.time(context.clock, record.start.get());
    let epoch = context.clock.epoch_near(bases.epoch, record.end.get());
    Some(Task {
        id,
        function: function.function(),
        start: Nanos(start.min(end)),
        end: Nanos(end),
        busy: Nanos(epoch.length(record.busy.get())),
        polls: record.polls.get(),
        root: links.root.get(),
        parent: Some(links.parent.get()).filter(|&parent| parent != 0),
        outcome: match record.outcome.get() {
            TaskEnd::READY => Outcome::Ready,
            TaskEnd::PANICKED => Outcome::Panicked,
            _ => Outcome::Dropped,
        },
    })
}
