//! The frames on a thread's stack, with their times. It does as it is told, and tells the visitor of
//! each push and pop; [`stacks`](super::stacks) decides what an event means.
//!
//! Invariants:
//! - The frame at 0 is a sentinel that no visitor sees, so there is always a top.
//! - Above it, up to `base`, lie the *ancestors*: frames whose exits come without an entry.
//! - The frames from `base` up are split at `roots` into [segments](super::segment).
//! - The visitor has seen every frame pushed if `in_window`, and none otherwise.

use std::ops::Range;

use fdr_core::metadata::Trailer;

use super::ids::CallEvent;
use super::segment;
use super::visitor::Visitor;
use crate::format::words;
use crate::model::{Call, Caller, Earlier, Ending, Frame, FunctionIndex, Slice};

/// How many segments under the top one are searched, besides the first.
const SEARCHED_SEGMENTS: usize = 64;
/// How many unwound frames may lie above one that gets a precise time.
const SEARCHED_FRAMES: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Frames {
    frames: Vec<Frame>,
    base: usize,
    /// Where each segment but the first starts.
    roots: Vec<usize>,
    /// When the ancestors count from.
    origin: u64,
    in_window: bool,
}

fn ancestor(function: FunctionIndex, since: u64) -> Frame {
    Frame::new(function, Frame::ANCESTOR | Frame::INFERRED, 1 << 63, since)
}

impl Frames {
    /// An empty stack at `start`, outside any window.
    pub fn new(start: u64) -> Self {
        let sentinel = ancestor(FunctionIndex(u32::MAX), start);
        Frames {
            frames: vec![sentinel],
            base: 1,
            roots: Vec::new(),
            origin: start,
            in_window: false,
        }
    }

    /// All frames, with the sentinel. The indices that the other methods use are into this.
    #[inline]
    pub fn all(&self) -> &[Frame] {
        &self.frames
    }

    #[inline]
    pub fn top(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }

    pub fn top_mut(&mut self) -> &mut Frame {
        let top = self.frames.len() - 1;
        &mut self.frames[top]
    }

    /// The frame that an exit is of. Unwound ones may lie above it.
    pub fn innermost_of(&mut self, exit: CallEvent) -> Option<&mut Frame> {
        let is_own = |frame: &&mut Frame| {
            frame.function == exit.id.function() && exit.id.rule().pairs(frame.sp, exit.sp)
        };
        self.frames[self.base..].iter_mut().rev().take(SEARCHED_FRAMES).find(is_own)
    }

    /// Says that the top frame's time runs on after its tail call.
    pub fn note_jump(&mut self) {
        if let [.., caller, top] = &mut self.frames[..] {
            caller.flags |= Frame::HAS_JUMPED_CALLEE;
            top.flags |= Frame::JUMPED;
        }
    }

    /// The index that the next frame gets.
    #[inline]
    pub fn end(&self) -> usize {
        self.frames.len()
    }

    /// The index of the first frame that is no ancestor.
    #[inline]
    pub fn base(&self) -> usize {
        self.base
    }

    /// The frames whose entries were seen.
    pub fn entered(&self) -> &[Frame] {
        &self.frames[self.base..]
    }

    /// Whether there are only ancestors.
    #[inline]
    pub fn is_at_base(&self) -> bool {
        self.frames.len() == self.base
    }

    #[inline]
    pub fn in_window(&self) -> bool {
        self.in_window
    }

    /// The frames that the visitor has been told of.
    pub fn visible(&self) -> &[Frame] {
        if self.in_window { &self.frames[1..] } else { &[] }
    }

    /// Where the top segment starts, unless it is the first.
    pub fn top_root(&self) -> Option<usize> {
        self.roots.last().copied()
    }

    /// Where the innermost segment starts that is a coroutine.
    pub fn top_coroutine(&self) -> Option<usize> {
        let mut upper = self.roots.iter().rev().take(SEARCHED_SEGMENTS).copied();
        upper.find(|&root| self.frames[root].has(Frame::COROUTINE))
    }

    fn segment(&self, number: usize) -> Range<usize> {
        let start = number.checked_sub(1).map_or(self.base, |below| self.roots[below]);
        let end = self.roots.get(number).copied().unwrap_or(self.frames.len());
        start..end
    }

    /// Where the segment of the frame at `index` ends.
    pub fn segment_end(&self, index: usize) -> usize {
        self.segment(self.roots.partition_point(|&root| root <= index)).end
    }

    /// The distance from `sp` to the nearest segment, and where that is. Of equals, the upper wins.
    pub fn nearest_segment(&self, sp: u64) -> (u64, Range<usize>) {
        let measure = |number| {
            let range = self.segment(number);
            (segment::distance(&self.frames[range.clone()], sp), range)
        };
        let mut nearest = measure(0);
        let lowest = self.roots.len().saturating_sub(SEARCHED_SEGMENTS) + 1;
        for number in lowest..=self.roots.len() {
            let candidate = measure(number);
            if candidate.0 <= nearest.0 {
                nearest = candidate;
            }
        }
        nearest
    }

    /// Puts `ancestors`, which are innermost first, under frames that were tracked without them.
    pub fn insert_ancestors(&mut self, ancestors: &[FunctionIndex]) {
        let frames = ancestors.iter().rev().map(|&function| ancestor(function, self.origin));
        self.frames.splice(1..1, frames);
        self.base += ancestors.len();
        for root in &mut self.roots {
            *root += ancestors.len();
        }
        self.frames[self.base - 1].children = std::mem::take(&mut self.frames[0].children);
    }

    /// Pushes calls whose entries are gone and known, before any other and outside a window.
    pub fn insert_callers(&mut self, callers: &[Caller]) {
        for caller in callers {
            let mut frame = caller.frame(self.origin);
            if self.is_at_base() {
                frame.flags &= !Frame::ROOT;
            } else if frame.has(Frame::ROOT) {
                self.roots.push(self.frames.len());
            }
            self.frames.push(frame);
        }
    }

    /// Adds to the top frame's time in callees.
    #[inline(always)]
    pub fn add_callee_time(&mut self, length: u64) {
        if let Some(top) = self.frames.last_mut() {
            top.children = top.children.wrapping_add(length);
        }
    }

    /// Pushes a frame that was just entered. `after` is what follows its record.
    #[inline(always)]
    pub fn push(
        &mut self,
        mut frame: Frame,
        starts_segment: bool,
        after: &[u64],
        visitor: &mut impl Visitor,
    ) {
        if starts_segment {
            frame.flags |= Frame::ROOT;
            self.roots.push(self.frames.len());
        }
        let top = self.frames.push_mut(frame);
        if words::starts_with_meta(after) {
            annotate(top, after);
        }
        if self.in_window {
            visitor.push(&self.frames[1..]);
        }
    }

    /// Pushes frames of the top segment that the visitor has been told of already.
    pub fn extend(&mut self, frames: impl Iterator<Item = Frame>) {
        self.frames.extend(frames);
    }

    /// Ends the top frame, which must be neither an ancestor nor a root.
    #[inline(always)]
    pub fn end_inner(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        let [_, stack @ ..] = &self.frames[..] else { return };
        let Some((frame, callers)) = stack.split_last() else { return };
        let mut slice = Slice::of(frame, end, frame.children);
        if ending == Ending::SwitchedOff && stack.len() > self.base {
            slice.total.0 -= slice.self_time.0;
            slice.self_time.0 = 0;
        }
        if self.in_window {
            visitor.call(&Call::of(frame, callers, slice, ending));
            visitor.pop(stack, slice);
        }
        self.frames.truncate(self.frames.len() - 1);
        self.add_callee_time(slice.total.0);
    }

    /// Ends the top frame, which must be no ancestor.
    pub fn end_top(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        self.end_inner(end, ending, visitor);
        self.forget_empty_segment();
    }

    /// Ends the innermost ancestor, which must be on top. It may not have been inserted yet.
    pub fn end_ancestor(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        if self.base > 1 {
            self.base -= 1;
            self.end_inner(end, ending, visitor);
        } else {
            self.frames[0].children = end.saturating_sub(self.origin);
        }
    }

    fn forget_empty_segment(&mut self) {
        if self.top_root() == Some(self.frames.len()) {
            self.roots.pop();
        }
    }

    /// Takes the top frame off the stack at `time`, without ending its call.
    pub fn suspend_top(&mut self, time: u64, visitor: &mut impl Visitor) -> Frame {
        let top = self.top();
        let slice = Slice::of(top, time, top.children);
        let call = Call::of(top, &[], slice, Ending::Open);
        let earlier = Earlier { start: top.start().0, total: call.total.0, own: call.self_time.0 };
        if self.in_window {
            visitor.pop(&self.frames[1..], slice);
        }
        let mut frame = self.frames.remove(self.frames.len() - 1);
        frame.set_earlier(earlier);
        self.add_callee_time(slice.total.0);
        self.forget_empty_segment();
        frame
    }

    /// Puts a suspended frame back on the stack at `time`.
    pub fn resume(&mut self, mut frame: Frame, time: u64, visitor: &mut impl Visitor) {
        if !frame.is_resumed() {
            // A window that opened meanwhile has moved the frame's start to `since`.
            frame.set_earlier(Earlier { start: frame.since, total: 0, own: 0 });
        }
        frame.since = time;
        frame.children = 0;
        if self.is_at_base() {
            frame.flags &= !Frame::ROOT;
        } else if frame.has(Frame::ROOT) {
            self.roots.push(self.frames.len());
        }
        self.frames.push(frame);
        if self.in_window {
            visitor.push(&self.frames[1..]);
        }
    }

    /// Ends the frame at `index`, and keeps those above it.
    pub fn end_under(
        &mut self,
        index: usize,
        time: u64,
        ending: Ending,
        visitor: &mut impl Visitor,
    ) {
        self.end_some(index, |at, _| at == index, (time, ending), visitor);
    }

    /// Ends the frames whose functions are off at `time`, and keeps those above them.
    pub fn switch_off(
        &mut self,
        is_off: impl Fn(&Frame) -> bool,
        time: u64,
        visitor: &mut impl Visitor,
    ) {
        let Some(lowest) = self.entered().iter().position(&is_off) else { return };
        self.end_some(
            self.base + lowest,
            |_, frame| is_off(frame),
            (time, Ending::SwitchedOff),
            visitor,
        );
    }

    /// Ends the frames from the index `lowest` up of which `ends` says so, given their indices.
    fn end_some(
        &mut self,
        lowest: usize,
        ends: impl Fn(usize, &Frame) -> bool,
        (time, ending): (u64, Ending),
        visitor: &mut impl Visitor,
    ) {
        let mut kept: Vec<Frame> = Vec::new();
        while self.frames.len() > lowest {
            if ends(self.frames.len() - 1, self.top()) {
                if let Some(callee) = kept.last_mut() {
                    callee.flags |= self.top().flags & (Frame::ROOT | Frame::COROUTINE);
                }
                self.end_top(time, ending, visitor);
            } else {
                kept.push(self.suspend_top(time, visitor));
            }
        }
        for frame in kept.into_iter().rev() {
            self.resume(frame, time, visitor);
        }
    }

    /// Forgets the times of all frames, and shows them to the visitor as inferred.
    pub fn open_window(&mut self, time: u64, visitor: &mut impl Visitor) {
        self.in_window = true;
        self.origin = time;
        for frame in &mut self.frames {
            frame.restart(time);
        }
        for top in 1..self.frames.len() {
            visitor.push(&self.frames[1..=top]);
        }
    }

    /// Ends every call for the visitor, but keeps the frames for a later window.
    pub fn close_window(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        let mut stack = self.visible();
        let mut in_callee = 0;
        while let Some((frame, callers)) = stack.split_last() {
            let slice = Slice::of(frame, end, frame.children.saturating_add(in_callee));
            visitor.call(&Call::of(frame, callers, slice, ending));
            visitor.pop(stack, slice);
            stack = callers;
            in_callee = slice.total.0;
        }
        self.in_window = false;
    }
}

#[cold]
fn annotate(frame: &mut Frame, after: &[u64]) {
    frame.annotate(&Trailer::read(bytemuck::cast_slice(after)));
}
