//! The tracker's slow path: events that do not continue from the top frame.
//!
//! A jump of the stack pointer may be unwinding, a huge frame, a signal handler on another stack or a
//! coroutine, and the log does not say which. So a far jump destroys nothing. It starts a new segment
//! on top of the others, and a segment that the thread leaves is *parked* until an event near its
//! addresses resumes it or shows that it is gone. A frame that ends without an exit ends at the last
//! event that it is known to have seen.

use std::ops::Range;

use super::{CallEvent, Frame, IdInfo, NEAR, Tracker};
use crate::model::call::{Call, Ending, Slice, Visitor};
use crate::model::frame::Earlier;

/// An event at least this far from a segment is no part of it.
const FAR: u64 = 8 << 10;
/// The kernel puts at least this much on a stack before it runs a handler there.
const SIGNAL_FRAME: u64 = 1 << 10;
/// The largest frame in which a signal stack is looked for.
const MAX_FRAME: u64 = 2 << 20;
/// How many segments under the top one are searched, besides the first.
const SEARCHED_SEGMENTS: usize = 64;
/// How many frames above a hook's exit are searched for its entry. Without a limit, exits that have
/// none would take time in the square of the depth.
const SEARCHED_FRAMES: usize = 256;
/// The most parked segments in one thread.
const MAX_PARKED: usize = 1 << 16;
/// No compiler inlines so many calls into one frame; they are what `longjmp` left behind.
const MAX_INLINED: usize = 64;

/// A segment that the thread has left. It is never empty.
#[derive(Clone, Debug)]
pub(super) struct Suspended {
    pub frames: Vec<Frame>,
    pub left_at: u64,
    /// The call under it, if its entry was recorded: how far above `floor`, and when it was pushed.
    pub host: Option<(usize, u64)>,
    /// It was resumed before, so it is a coroutine and not the remains of unwinding.
    pub coroutine: bool,
    /// It was left before the window, which therefore has nothing to say of its calls.
    pub unseen: bool,
}

impl Suspended {
    /// How its calls end when those on the stack end with `ending`.
    pub fn ending(&self, ending: Ending) -> Ending {
        if self.coroutine { ending } else { Ending::Unwound }
    }

    /// Ends its calls at the time when it was left.
    pub fn report(&self, ending: Ending, visitor: &mut impl Visitor) {
        for (depth, frame) in self.frames.iter().enumerate().rev().filter(|_| !self.unseen) {
            let slice = Slice { end: fdr_core::Nanos(self.left_at), ..Slice::default() };
            visitor.call(&Call {
                is_suspended: true,
                ..Call::of(frame, &self.frames[..depth], slice, ending)
            });
        }
    }
}

/// How far `sp` is from a segment. Stacks grow down, so a place above it counts double.
fn distance(segment: &[Frame], sp: u64) -> u64 {
    let (Some(first), Some(last)) = (segment.first(), segment.last()) else { return u64::MAX };
    sp.saturating_sub(first.sp).saturating_mul(2).max(last.sp.saturating_sub(sp))
}

/// Whether an entry at `hit` shows that `frame`, on the same stack, is gone.
fn displaces(hit: CallEvent, frame: &Frame) -> bool {
    frame.sp < hit.sp.saturating_add(hit.slot.gap())
}

/// The frame in `segment` that an exit belongs to.
fn entry_of(segment: &[Frame], hit: CallEvent) -> Option<usize> {
    let sled = hit.slot.has(IdInfo::SLED);
    let (mut above, most_above) = (0, if sled { 0 } else { SEARCHED_FRAMES });
    for (index, frame) in segment.iter().enumerate().rev() {
        above += usize::from(frame.sp > hit.sp);
        if above > most_above {
            break;
        }
        if frame.function == hit.slot.function() && (!sled || frame.sp == hit.sp) {
            return Some(index);
        }
    }
    None
}

impl Tracker {
    fn segment(&self, number: usize) -> Range<usize> {
        let start = number.checked_sub(1).map_or(self.floor, |below| self.roots[below]);
        start..self.roots.get(number).copied().unwrap_or(self.frames.len())
    }

    /// Where the segment of the frame at `index` ends.
    fn segment_end(&self, index: usize) -> usize {
        self.segment(self.roots.partition_point(|&root| root <= index)).end
    }

    /// The distance to the nearest segment on the stack, and where its frames are.
    fn nearest_active(&self, sp: u64) -> (u64, Range<usize>) {
        let upper = (1..=self.roots.len()).rev().take(SEARCHED_SEGMENTS);
        (upper.chain([0]).map(|number| self.segment(number)))
            .map(|range| (distance(&self.frames[range.clone()], sp), range))
            .min_by_key(|(distance, _)| *distance)
            .unwrap_or((u64::MAX, 0..0))
    }

    /// The distance to the nearest parked segment, and its key.
    fn nearest_parked(&self, sp: u64) -> Option<(u64, u64)> {
        let around = [self.parked.range(sp..).next(), self.parked.range(..sp).next_back()];
        around.into_iter().flatten().map(|(key, parked)| (distance(&parked.frames, sp), *key)).min()
    }

    /// Whether whole calls less than [`NEAR`] under `ceiling` would leave every frame as it is.
    pub fn is_calm_under(&self, ceiling: u64) -> bool {
        let top = self.frames[self.frames.len() - 1].sp;
        let alone = self.roots.is_empty() && self.parked.is_empty();
        let crowded = self.frames.iter().nth_back(MAX_INLINED / 2).is_some_and(|at| at.sp == top);
        let inferred = self.frames.len() == self.floor;
        top == 0 || (alone || top.wrapping_sub(ceiling) < NEAR) && (inferred || !crowded)
    }

    /// Leaves on top the caller of an entry at `hit`. Gives false if the entry starts a segment.
    #[inline(never)]
    pub(super) fn settle(&mut self, hit: CallEvent, visitor: &mut impl Visitor) -> bool {
        if hit.sp == 0 || self.frames.len() == self.floor && self.parked.is_empty() {
            return true;
        }
        let (mut gap, mut segment) = self.nearest_active(hit.sp);
        if let Some((nearer, key)) = self.nearest_parked(hit.sp).filter(|at| at.0 < gap.min(FAR))
            && let Some(parked) = self.parked.remove(&key)
        {
            let witness = if parked.coroutine { 0 } else { parked.frames.len() - 1 };
            if displaces(hit, &parked.frames[witness]) {
                self.abandon(&parked, visitor);
            } else {
                (gap, segment) = (nearer, self.resume(parked, hit.time, visitor));
            }
        }
        if gap >= FAR {
            return self.frames.len() == self.floor;
        }
        let frames = &self.frames[segment.clone()];
        let mut kept = frames.iter().rposition(|frame| !displaces(hit, frame)).map_or(0, |i| i + 1);
        if let Some(first) = kept.checked_sub(MAX_INLINED).filter(|&i| frames[i].sp == hit.sp) {
            let same = |frame: &Frame| frame.function == hit.slot.function();
            kept = frames[first..kept].iter().position(same).map_or(kept, |index| first + index);
        }
        if kept == frames.len() && self.is_signal_stack_in_frame(segment.end, hit.sp) {
            return false;
        }
        self.return_to(segment.start + kept, segment.end, visitor);
        kept > 0 || self.frames.len() == self.floor
    }

    /// Whether `sp` is that of a handler whose stack is an array in the frame before `callee`.
    fn is_signal_stack_in_frame(&self, callee: usize, sp: u64) -> bool {
        let [owner, callee, ..] = &self.frames[callee - 1..] else { return false };
        let plausible =
            !callee.has(Frame::COROUTINE) && owner.sp.wrapping_sub(callee.sp) < MAX_FRAME;
        plausible && callee.sp < sp && owner.sp.saturating_sub(sp) >= SIGNAL_FRAME
    }

    /// Takes an exit that is not plainly the top frame's.
    #[inline(never)]
    pub(super) fn exit_elsewhere(
        &mut self,
        hit: CallEvent,
        ending: Ending,
        visitor: &mut impl Visitor,
    ) {
        if let Some((index, segment_end)) = self.find_entry(hit, visitor) {
            self.return_to(index + 1, segment_end, visitor);
            return self.end_frame(hit.time, ending, visitor);
        }
        // Without a stack pointer, an exit that matches nothing can only be further out.
        if hit.sp == 0 && !hit.slot.has(IdInfo::INEXACT) {
            self.return_to(self.floor, self.frames.len(), visitor);
        }
        self.settle(hit, visitor);
        let further_out = hit.sp >= self.orphan_sp.saturating_add(hit.slot.gap());
        if self.frames.len() == self.floor && further_out && !hit.slot.has(IdInfo::INEXACT) {
            self.exit_inferred(hit, ending, visitor);
        }
    }

    /// The index of an exit's frame, resumed if it was parked, and the end of its segment.
    fn find_entry(&mut self, hit: CallEvent, visitor: &mut impl Visitor) -> Option<(usize, usize)> {
        let (gap, segment) = self.nearest_active(hit.sp);
        let active = entry_of(&self.frames[segment.clone()], hit);
        if let Some((nearer, key)) = self.nearest_parked(hit.sp)
            && nearer < FAR
            && (nearer < gap || active.is_none())
            && let Some(index) = entry_of(&self.parked[&key].frames, hit)
        {
            let parked = self.parked.remove(&key)?;
            let segment = self.resume(parked, hit.time, visitor);
            return Some((segment.start + index, segment.end));
        }
        if let Some(index) = active.filter(|_| gap < FAR) {
            return Some((segment.start + index, segment.end));
        }
        // A hook may run after its function's huge frame is gone, or under an `alloca`.
        let index = self.floor + entry_of(&self.frames[self.floor..], hit)?;
        Some((index, self.segment_end(index)))
    }

    /// Cuts the stack to `len` frames, within the segment that ends at `segment_end`.
    fn return_to(&mut self, len: usize, segment_end: usize, visitor: &mut impl Visitor) {
        // If this segment loses frames, those above were thrown out of, not switched away from.
        let unwinding = len < segment_end;
        while let Some(&root) = self.roots.last().filter(|&&root| root >= segment_end) {
            if unwinding && !self.frames[root].has(Frame::COROUTINE) {
                self.unwind_to(root, visitor);
            } else {
                self.park(root, visitor);
            }
        }
        self.unwind_to(len, visitor);
    }

    fn unwind_to(&mut self, len: usize, visitor: &mut impl Visitor) {
        while let Some(top) = self.frames[len..].last() {
            let ending = self.lose(top, self.now, visitor);
            self.end_frame(self.now, ending, visitor);
        }
    }

    fn forget_root(&mut self) {
        self.roots.pop_if(|root| *root == self.frames.len());
    }

    pub(super) fn end_frame(&mut self, end: u64, ending: Ending, visitor: &mut impl Visitor) {
        self.end_top(end, ending, visitor);
        self.forget_root();
    }

    /// Takes the top frame off the stack without ending its call.
    pub(super) fn suspend_top(&mut self, visitor: &mut impl Visitor) -> Option<Frame> {
        let top = self.frames.last()?;
        let slice = Slice::of(top, self.now, top.children);
        let call = Call::of(top, &[], slice, Ending::Open);
        let earlier = Earlier { start: top.start().0, total: call.total.0, own: call.self_time.0 };
        if self.live {
            visitor.pop(&self.frames[1..], slice);
        }
        let mut frame = self.frames.pop()?;
        frame.detail.get_or_insert_default().earlier = Some(earlier);
        self.credit(slice.total.0);
        self.forget_root();
        Some(frame)
    }

    pub(super) fn resume_frame(&mut self, mut frame: Frame, time: u64, visitor: &mut impl Visitor) {
        // A window that opened meanwhile has moved the frame's start to `since`.
        let unseen = Earlier { start: frame.since, total: 0, own: 0 };
        frame.detail.get_or_insert_default().earlier.get_or_insert(unseen);
        (frame.since, frame.children) = (time, 0);
        if self.frames.len() == self.floor {
            frame.flags &= !Frame::ROOT;
        } else if frame.has(Frame::ROOT) {
            self.roots.push(self.frames.len());
        }
        self.frames.push(frame);
        if self.live {
            visitor.push(&self.frames[1..]);
        }
    }

    /// Parks the frames from `root` up, which lie in the top segment.
    fn park(&mut self, root: usize, visitor: &mut impl Visitor) {
        let (key, coroutine) = (self.frames[root].sp, self.frames[root].has(Frame::COROUTINE));
        let under = root.checked_sub(self.floor + 1);
        let host = under.map(|height| (height, self.frames[root - 1].since));
        let mut frames: Vec<_> =
            (root..self.frames.len()).filter_map(|_| self.suspend_top(visitor)).collect();
        frames.reverse();
        let evicted = (self.parked.len() >= MAX_PARKED).then(|| self.parked.pop_first()).flatten();
        let replaced = self
            .parked
            .insert(key, Suspended { frames, left_at: self.now, host, coroutine, unseen: false });
        for gone in replaced.into_iter().chain(evicted.map(|(_, parked)| parked)) {
            self.abandon(&gone, visitor);
        }
    }

    fn abandon(&self, parked: &Suspended, visitor: &mut impl Visitor) {
        for frame in &parked.frames {
            self.lose(frame, parked.left_at, visitor);
        }
        if self.live {
            parked.report(Ending::Unwound, visitor);
        }
    }

    /// Puts a parked segment on top, in place of any coroutine that ran until now.
    fn resume(
        &mut self,
        mut parked: Suspended,
        time: u64,
        visitor: &mut impl Visitor,
    ) -> Range<usize> {
        let mut upper = self.roots.iter().rev().take(SEARCHED_SEGMENTS).copied();
        if let Some(root) = upper.find(|&root| self.frames[root].has(Frame::COROUTINE)) {
            self.return_to(root, root, visitor);
        }
        // While the call that it ran under is open, what has come on top of that is another stack.
        let hosted = |&(height, since): &(usize, u64)| matches!(self.frames.get(self.floor + height..), Some([host, _, ..]) if host.since == since);
        if let Some((height, _)) = parked.host.filter(hosted) {
            let above = self.floor + height + 1;
            self.return_to(self.segment_end(above), self.segment_end(above), visitor);
            self.park(above, visitor);
        }
        let start = self.frames.len();
        self.now = time;
        parked.frames[0].flags |= Frame::ROOT | Frame::COROUTINE;
        parked.frames.into_iter().for_each(|frame| self.resume_frame(frame, time, visitor));
        start..self.frames.len()
    }
}
