//! The segments that a thread has left with their calls open: coroutines, or what unwinding left
//! behind. Only later events show which.
//!
//! No segment here is empty, and their number is bounded.

use std::collections::BTreeMap;

use fdr_core::Nanos;

use super::segment;
use super::visitor::Visitor;
use crate::model::{Call, Ending, Frame, Slice};

/// The most suspended segments in one thread.
const MAX_SEGMENTS: usize = 1 << 16;

/// The call that a segment ran under.
#[derive(Clone, Copy, Debug)]
pub(super) struct Resumer {
    /// How many entered frames lie under it.
    pub height: usize,
    /// When it was pushed, which tells it from a later call at that height.
    pub since: u64,
}

#[derive(Clone, Debug)]
pub(super) struct SuspendedSegment {
    pub frames: Vec<Frame>,
    pub left_at: u64,
    /// `None` if that call's entry was not recorded.
    pub resumer: Option<Resumer>,
    /// It was resumed before, so it is not what unwinding left behind.
    pub is_coroutine: bool,
    /// It was left before the window, which therefore has nothing to say of its calls.
    pub predates_window: bool,
}

impl SuspendedSegment {
    /// Tells the visitor that its calls ended at the time when it was left.
    pub fn report(&self, ending: Ending, visitor: &mut impl Visitor) {
        if self.predates_window {
            return;
        }
        let slice = Slice { end: Nanos(self.left_at), ..Slice::default() };
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            let call = Call::of(frame, &self.frames[..depth], slice, ending);
            visitor.call(&Call { is_suspended: true, ..call });
        }
    }
}

/// One thread's suspended segments. The *key* of each is the stack pointer of its first frame when
/// it was left.
#[derive(Clone, Debug, Default)]
pub(super) struct Suspended(BTreeMap<u64, SuspendedSegment>);

impl Suspended {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.0.values().flat_map(|segment| &segment.frames)
    }

    /// The distance from `sp` to the nearest segment, its key and its frames.
    pub fn nearest(&self, sp: u64) -> Option<(u64, u64, &[Frame])> {
        let below = self.0.range(..sp).next_back();
        let above = self.0.range(sp..).next();
        let measured = [below, above].into_iter().flatten().map(|(key, suspended)| {
            (segment::distance(&suspended.frames, sp), *key, &suspended.frames[..])
        });
        measured.min_by_key(|(distance, ..)| *distance)
    }

    pub fn remove(&mut self, key: u64) -> Option<SuspendedSegment> {
        self.0.remove(&key)
    }

    /// Adds a segment, and gives those that had to go: one at its address, and one for room.
    pub fn insert(&mut self, segment: SuspendedSegment) -> Vec<SuspendedSegment> {
        let evicted = if self.0.len() >= MAX_SEGMENTS { self.0.pop_first() } else { None };
        let mut gone = Vec::new();
        gone.extend(self.0.insert(segment.frames[0].sp, segment));
        gone.extend(evicted.map(|(_, segment)| segment));
        gone
    }

    /// Takes out the frames whose functions are off, and gives them by segment.
    pub fn switch_off(&mut self, is_off: impl Fn(&Frame) -> bool) -> Vec<SuspendedSegment> {
        let mut ended = Vec::new();
        for segment in self.0.values_mut() {
            let frames: Vec<_> = segment.frames.extract_if(.., |frame| is_off(frame)).collect();
            if !frames.is_empty() {
                ended.push(SuspendedSegment { frames, ..*segment });
            }
        }
        self.0.retain(|_, segment| !segment.frames.is_empty());
        ended
    }

    /// Forgets the times of all frames.
    pub fn open_window(&mut self, time: u64) {
        for segment in self.0.values_mut() {
            segment.predates_window = true;
            for frame in &mut segment.frames {
                frame.restart(time);
            }
        }
    }

    /// Ends every call for the visitor, when those on the stack end with `ending`.
    pub fn close_window(&self, ending: Ending, visitor: &mut impl Visitor) {
        for segment in self.0.values() {
            segment.report(if segment.is_coroutine { ending } else { Ending::Unwound }, visitor);
        }
    }
}
