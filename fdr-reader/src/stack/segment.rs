//! Where an event lies among the frames of one *segment*: frames on one stretch of stack memory,
//! outermost first. A coroutine, a signal stack and the callees of a huge frame each have their own.

use fdr_core::nesting::Rule;

use super::ids::CallEvent;
use crate::model::Frame;

/// An event at least this far from a segment is no part of it.
pub(super) const FAR: u64 = 8 << 10;
/// No compiler inlines so many calls into one frame; they are what `longjmp` left behind.
pub(super) const MAX_INLINED: usize = 64;
/// How many frames above a hook's exit are searched for its entry. Without a limit, exits that have
/// none would take time in the square of the depth.
const SEARCHED_FRAMES: usize = 256;

/// How far `sp` is from a segment. Stacks grow down, so an address above it counts double.
pub(super) fn distance(segment: &[Frame], sp: u64) -> u64 {
    let (Some(first), Some(last)) = (segment.first(), segment.last()) else { return u64::MAX };
    let above = sp.saturating_sub(first.sp);
    let below = last.sp.saturating_sub(sp);
    above.saturating_mul(2).max(below)
}

/// How many frames of a segment are callers of `entry`. The others are gone.
pub(super) fn callers_of(segment: &[Frame], entry: CallEvent) -> usize {
    let callers = segment.iter().rposition(|frame| !entry.ends(frame)).map_or(0, |last| last + 1);
    if let Some(first) = callers.checked_sub(MAX_INLINED)
        && segment[first].sp == entry.sp
    {
        let is_same = |frame: &Frame| frame.function == entry.id.function();
        if let Some(index) = segment[first..callers].iter().position(is_same) {
            return first + index;
        }
    }
    callers
}

/// The frame of a segment that an exit belongs to.
pub(super) fn frame_of(segment: &[Frame], exit: CallEvent) -> Option<usize> {
    let is_exact = exit.id.rule() == Rule::Exact;
    let most_above = if is_exact { 0 } else { SEARCHED_FRAMES };
    let mut above = 0;
    for (index, frame) in segment.iter().enumerate().rev() {
        if frame.sp > exit.sp && !frame.has(Frame::SPAN) {
            above += 1;
        }
        if above > most_above {
            break;
        }
        if frame.function == exit.id.function() && (!is_exact || frame.sp == exit.sp) {
            return Some(index);
        }
    }
    None
}
