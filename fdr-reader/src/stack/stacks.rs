//! Decides where each entry and exit belongs among a thread's frames.
//!
//! A jump of the stack pointer may be unwinding, a huge frame, a signal handler on another stack or a
//! coroutine, and the log does not say which. So a far jump destroys nothing. It starts a new segment
//! on top of the others, and a segment that the thread leaves is *suspended* until an event near its
//! addresses resumes it or shows that it is gone. Within a segment, [`fdr_core::nesting`] rules.
//!
//! A span is entered and left deep inside `tracing`, and in any order, so its stack pointer shows nothing. What comes while
//! it is on top is its callee. When a frame under it ends, it is *lifted* and put back.
//!
//! Time never decreases here. A frame that ends without an exit ends at the last event that it is
//! known to have seen.

use std::ops::Range;

use fdr_core::nesting::NEAR;

use super::frames::Frames;
use super::ids::CallEvent;
use super::segment::{self, FAR, MAX_INLINED};
use super::suspended::{Resumer, Suspended, SuspendedSegment};
use super::switches::{self, ProcessSwitches};
use super::visitor::Visitor;
use crate::model::{Ending, Frame, FunctionIndex, Switch};

/// The kernel puts at least this much on a stack before it runs a handler there.
const SIGNAL_FRAME: u64 = 1 << 10;
/// The largest frame in which a signal stack is looked for.
const MAX_FRAME: u64 = 2 << 20;
/// How many frames are searched for that of a span's exit.
const MAX_SPANS: usize = 256;

/// All open calls of one thread.
#[derive(Clone, Debug)]
pub(super) struct Stacks {
    pub frames: Frames,
    suspended: Suspended,
    /// The innermost first. Empty between two events.
    lifted: Vec<Frame>,
    switches: ProcessSwitches,
    /// The time of the latest event.
    now: u64,
    /// The functions of the ancestors that have ended, innermost first.
    ended_ancestors: Vec<FunctionIndex>,
    /// The stack pointer of the last of them.
    ancestor_sp: u64,
}

impl Stacks {
    pub fn new(start: u64, switches: ProcessSwitches) -> Self {
        Stacks {
            frames: Frames::new(start),
            suspended: Suspended::default(),
            lifted: Vec::new(),
            switches,
            now: start,
            ended_ancestors: Vec::new(),
            ancestor_sp: 0,
        }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn renew(&mut self, switches: ProcessSwitches) {
        self.switches = switches;
    }

    /// Moves to `time`, unless that is in the past.
    #[inline]
    pub fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
    }

    /// Stands for whole calls, `length` in all and over by `until`, that the top frame made.
    pub fn skip(&mut self, length: u64, until: u64) {
        self.frames.add_callee_time(length);
        self.advance(until);
    }

    pub fn take_ended_ancestors(&mut self) -> Vec<FunctionIndex> {
        std::mem::take(&mut self.ended_ancestors)
    }

    /// About how many bytes of heap a clone takes.
    pub fn heap_size(&self) -> usize {
        size_of_val(self.frames.all()) + self.suspended.len() * 1024
    }

    /// Whether no call is open whose entry was seen, so that an entry may lie anywhere.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_at_base() && self.suspended.is_empty()
    }

    /// Whether whole calls less than [`NEAR`] under `ceiling` would leave every frame as it is.
    pub fn can_skip_under(&self, ceiling: u64) -> bool {
        let top = self.frames.top().sp;
        if top == 0 {
            return true;
        }
        let has_one_segment = self.frames.top_root().is_none() && self.suspended.is_empty();
        let is_under_top = top.wrapping_sub(ceiling) < NEAR;
        let deeper = self.frames.all().iter().nth_back(MAX_INLINED / 2);
        let is_crowded = deeper.is_some_and(|frame| frame.sp == top) && !self.frames.is_at_base();
        (has_one_segment || is_under_top) && !is_crowded
    }

    /// Takes an entry that is not before `now`. `after` is what follows its record.
    #[inline(always)]
    pub fn enter(&mut self, entry: CallEvent, after: &[u64], visitor: &mut impl Visitor) {
        let top = self.frames.top().sp;
        let is_under_top = top != entry.sp && entry.id.rule().nests(top, entry.sp, 2 * NEAR);
        let starts_segment = !is_under_top && self.make_room_for(entry, visitor);
        self.frames.push(entry.id.frame(entry.sp, entry.time), starts_segment, after, visitor);
        self.now = entry.time;
    }

    /// Whether an exit is that of the top frame.
    #[inline]
    pub fn is_of_top(&self, exit: CallEvent) -> bool {
        let top = self.frames.top();
        top.function == exit.id.function()
            && exit.id.rule().pairs(top.sp, exit.sp)
            && !top.has(Frame::ANCESTOR)
    }

    /// Takes an exit that is not before `now`.
    #[inline(always)]
    pub fn exit(&mut self, exit: CallEvent, ending: Ending, visitor: &mut impl Visitor) {
        if let [_, .., top] = self.frames.all()
            && top.function == exit.id.function()
            && exit.id.rule().pairs(top.sp, exit.sp)
            && !top.has(Frame::ANCESTOR | Frame::ROOT)
        {
            self.frames.end_inner(exit.time, ending, visitor);
        } else {
            self.exit_elsewhere(exit, ending, visitor);
        }
        self.now = exit.time;
    }

    /// Leaves on top the caller of an entry that is not plainly the top frame's callee. Says whether it starts a segment.
    #[inline(never)]
    fn make_room_for(&mut self, entry: CallEvent, visitor: &mut impl Visitor) -> bool {
        let above = entry.id.rule().lowest_caller(entry.sp);
        let top = self.frames.top_mut();
        if top.has(Frame::SPAN) && above.wrapping_sub(top.sp) < MAX_FRAME {
            top.sp = above;
            return false;
        }
        let starts_segment = !self.return_to_caller(entry, visitor);
        let Some(outermost) = self.lifted.last_mut() else { return starts_segment };
        if starts_segment {
            outermost.flags |= Frame::ROOT;
        }
        self.put_back(above, entry.time, visitor);
        false
    }

    /// Takes the top frame, a span, off the stack until the end of this event.
    fn lift(&mut self, time: u64, visitor: &mut impl Visitor) {
        let mut frame = self.frames.suspend_top(time, visitor);
        frame.flags &= !(Frame::ROOT | Frame::COROUTINE);
        self.lifted.push(frame);
    }

    fn put_back(&mut self, sp: u64, time: u64, visitor: &mut impl Visitor) {
        while let Some(frame) = self.lifted.pop() {
            self.frames.resume(Frame { sp, ..frame }, time, visitor);
        }
    }

    /// Ends the innermost frame of a span's function, and keeps the live ones above it.
    fn exit_span(&mut self, exit: CallEvent, ending: Ending, visitor: &mut impl Visitor) {
        let is_own = |frame: &Frame| frame.function == exit.id.function();
        let Some(above) = self.frames.entered().iter().rev().take(MAX_SPANS).position(is_own)
        else {
            if self.frames.is_at_base() && !exit.id.is_inexact() {
                self.ended_ancestors.push(exit.id.function());
                self.frames.end_ancestor(exit.time, ending, visitor);
            }
            return;
        };
        let index = self.frames.end() - 1 - above;
        let is_gone = |top: &Frame| {
            !top.has(Frame::SPAN) && (1..MAX_FRAME).contains(&exit.sp.wrapping_sub(top.sp))
        };
        while is_gone(self.frames.top()) {
            self.unwind_to(self.frames.end() - 1, visitor);
        }
        self.frames.end_under(index, exit.time, ending, visitor);
    }

    /// Leaves on top the caller of a call at `event`. Gives false if that call starts a segment.
    fn return_to_caller(&mut self, event: CallEvent, visitor: &mut impl Visitor) -> bool {
        if event.sp == 0 || self.is_empty() {
            return true;
        }
        let (mut distance, mut range) = self.frames.nearest_segment(event.sp);
        if let Some((nearer, key, _)) = self.suspended.nearest(event.sp)
            && nearer < distance.min(FAR)
            && let Some(suspended) = self.suspended.remove(key)
        {
            // A coroutine may have unwound some of its frames. Any other segment goes on only if
            // all of it is still there.
            let needed = if suspended.is_coroutine { 0 } else { suspended.frames.len() - 1 };
            if event.ends(&suspended.frames[needed]) {
                self.abandon(&suspended, visitor);
            } else {
                range = self.resume(suspended, event.time, visitor);
                distance = nearer;
            }
        }
        if distance >= FAR {
            return self.frames.is_at_base();
        }
        let callers = segment::callers_of(&self.frames.all()[range.clone()], event);
        if callers == range.len() && self.is_signal_stack_in_frame(range.end, event.sp) {
            return false;
        }
        self.return_to(range.start + callers, range.end, visitor);
        callers > 0 || self.frames.is_at_base()
    }

    /// Whether `sp` is that of a handler whose stack is an array in the frame before `callee`.
    fn is_signal_stack_in_frame(&self, callee: usize, sp: u64) -> bool {
        let [owner, callee, ..] = &self.frames.all()[callee - 1..] else { return false };
        if callee.has(Frame::COROUTINE) || owner.sp.wrapping_sub(callee.sp) >= MAX_FRAME {
            return false;
        }
        callee.sp < sp && owner.sp.saturating_sub(sp) >= SIGNAL_FRAME
    }

    /// Takes an exit that is not plainly the top frame's.
    #[inline(never)]
    fn exit_elsewhere(&mut self, exit: CallEvent, ending: Ending, visitor: &mut impl Visitor) {
        if exit.id.is_span() {
            return self.exit_span(exit, ending, visitor);
        }
        // No more of them, or exits that match nothing would take time in the square of the depth.
        while self.frames.top().has(Frame::SPAN) && self.lifted.len() < MAX_SPANS {
            self.lift(exit.time, visitor);
        }
        self.exit_frame(exit, ending, visitor);
        self.put_back(exit.sp, exit.time, visitor);
    }

    fn exit_frame(&mut self, exit: CallEvent, ending: Ending, visitor: &mut impl Visitor) {
        if let Some((index, segment_end)) = self.find_frame(exit, visitor) {
            self.return_to(index + 1, segment_end, visitor);
            self.frames.end_top(exit.time, ending, visitor);
            return;
        }
        // Without a stack pointer, an exit that matches nothing can only be further out.
        if exit.sp == 0 && !exit.id.is_inexact() {
            self.return_to(self.frames.base(), self.frames.end(), visitor);
        }
        self.return_to_caller(exit, visitor);
        let is_further_out = exit.sp >= exit.id.rule().lowest_caller(self.ancestor_sp);
        if self.frames.is_at_base() && is_further_out && !exit.id.is_inexact() {
            self.ended_ancestors.push(exit.id.function());
            self.ancestor_sp = exit.sp;
            self.frames.end_ancestor(exit.time, ending, visitor);
        }
    }

    /// The index of an exit's frame, resumed if it was suspended, and the end of its segment.
    fn find_frame(
        &mut self,
        exit: CallEvent,
        visitor: &mut impl Visitor,
    ) -> Option<(usize, usize)> {
        let (distance, range) = self.frames.nearest_segment(exit.sp);
        let on_stack = segment::frame_of(&self.frames.all()[range.clone()], exit);
        if let Some((nearer, key, frames)) = self.suspended.nearest(exit.sp)
            && nearer < FAR
            && (nearer < distance || on_stack.is_none())
            && let Some(index) = segment::frame_of(frames, exit)
        {
            let suspended = self.suspended.remove(key)?;
            let range = self.resume(suspended, exit.time, visitor);
            return Some((range.start + index, range.end));
        }
        if let Some(index) = on_stack
            && distance < FAR
        {
            return Some((range.start + index, range.end));
        }
        // A hook may run after its function's huge frame is gone, or under an `alloca`.
        let index = self.frames.base() + segment::frame_of(self.frames.entered(), exit)?;
        Some((index, self.frames.segment_end(index)))
    }

    /// Cuts the stack to `len` frames, within the segment that ends at `segment_end`.
    fn return_to(&mut self, len: usize, segment_end: usize, visitor: &mut impl Visitor) {
        // If this segment loses frames, those above were thrown out of, not switched away from.
        let is_unwinding = len < segment_end;
        while let Some(root) = self.frames.top_root()
            && root >= segment_end
        {
            if is_unwinding && !self.frames.all()[root].has(Frame::COROUTINE) {
                self.unwind_to(root, visitor);
            } else {
                self.suspend(root, visitor);
            }
        }
        self.unwind_to(len, visitor);
    }

    fn unwind_to(&mut self, len: usize, visitor: &mut impl Visitor) {
        while self.frames.end() > len {
            if self.frames.top().has(Frame::SPAN) {
                self.lift(self.now, visitor);
                continue;
            }
            let ending = self.switches.end_without_exit(self.frames.top(), self.now, visitor);
            self.frames.end_top(self.now, ending, visitor);
        }
    }

    /// Suspends the frames from `root` up, which lie in the top segment.
    fn suspend(&mut self, root: usize, visitor: &mut impl Visitor) {
        let is_coroutine = self.frames.all()[root].has(Frame::COROUTINE);
        let since = self.frames.all()[root - 1].since;
        let height = root.checked_sub(self.frames.base() + 1);
        let mut frames = Vec::with_capacity(self.frames.end() - root);
        while self.frames.end() > root {
            if self.frames.top().has(Frame::SPAN) {
                self.lift(self.now, visitor);
            } else {
                frames.push(self.frames.suspend_top(self.now, visitor));
            }
        }
        if frames.is_empty() {
            return;
        }
        frames.reverse();
        let segment = SuspendedSegment {
            frames,
            left_at: self.now,
            resumer: height.map(|height| Resumer { height, since }),
            is_coroutine,
            predates_window: false,
        };
        for gone in self.suspended.insert(segment) {
            self.abandon(&gone, visitor);
        }
    }

    /// Ends the calls of a segment that will not be resumed.
    fn abandon(&self, segment: &SuspendedSegment, visitor: &mut impl Visitor) {
        for frame in &segment.frames {
            self.switches.end_without_exit(frame, segment.left_at, visitor);
        }
        if self.frames.in_window() {
            segment.report(Ending::Unwound, visitor);
        }
    }

    /// Puts a suspended segment on top, in place of any coroutine that ran until now.
    fn resume(
        &mut self,
        mut segment: SuspendedSegment,
        time: u64,
        visitor: &mut impl Visitor,
    ) -> Range<usize> {
        if let Some(root) = self.frames.top_coroutine() {
            self.return_to(root, root, visitor);
        }
        // While the call that it ran under is open, what has come on top of that is another stack.
        if let Some(Resumer { height, since }) = segment.resumer
            && let Some([resumer, _, ..]) = self.frames.entered().get(height..)
            && resumer.since == since
        {
            let above = self.frames.base() + height + 1;
            let segment_end = self.frames.segment_end(above);
            self.return_to(segment_end, segment_end, visitor);
            self.suspend(above, visitor);
        }
        let start = self.frames.end();
        self.now = time;
        segment.frames[0].flags |= Frame::ROOT | Frame::COROUTINE;
        for frame in segment.frames {
            self.frames.resume(frame, time, visitor);
        }
        start..self.frames.end()
    }

    /// Opens a window now.
    pub fn open_window(&mut self, visitor: &mut impl Visitor) {
        self.suspended.open_window(self.now);
        self.frames.open_window(self.now, visitor);
    }

    /// Closes the window at `end`, if one is open.
    pub fn close_window(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        if self.frames.in_window() {
            self.frames.close_window(end, ending, visitor);
            self.suspended.close_window(ending, visitor);
        }
    }

    /// Ends the calls whose exits a switch in this process may cost.
    pub fn switch(&mut self, switch: &Switch, visitor: &mut impl Visitor) {
        let is_switched = |frame: &Frame| switch.functions.binary_search(&frame.function).is_ok();
        if switch.on {
            // A frame that is open now was entered after its function was turned off. The next exit
            // at its address may be of a later call, whose entry is not recorded.
            for frame in self.frames.entered().iter().chain(self.suspended.frames()) {
                if is_switched(frame) {
                    switches::report_exitless(frame, self.now, visitor);
                }
            }
        }
        for ended in self.suspended.switch_off(is_switched) {
            if self.frames.in_window() {
                ended.report(Ending::SwitchedOff, visitor);
            }
        }
        self.frames.switch_off(is_switched, self.now, visitor);
    }

    /// After the last record, tells the visitor of the open frames that may have returned.
    ///
    /// While the thread lives they get the benefit of the doubt, since they are the stack of a crash.
    pub fn report_exitless(&self, thread_ended: bool, visitor: &mut impl Visitor) {
        for frame in self.frames.all().iter().chain(self.suspended.frames()) {
            if thread_ended {
                self.switches.end_without_exit(frame, self.now, visitor);
            } else if self.switches.suggest_off(frame) {
                visitor.exitless(frame.entry());
            }
        }
    }
}
