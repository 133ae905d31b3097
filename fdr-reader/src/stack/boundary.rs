//! The moments at which stacks change without an event: a window opens or closes, or functions are
//! switched.

use std::ops::RangeInclusive;

use crate::clock::NEVER;
use crate::model::Switch;

/// One such moment. It applies before the events of its time.
pub(super) struct Boundary {
    pub time: u64,
    pub kind: BoundaryKind,
    /// Whether a window is open after it.
    in_window: bool,
}

pub(super) enum BoundaryKind {
    Open,
    /// The window ended one nanosecond earlier.
    Close,
    Switch(Switch),
}

/// The boundaries of one recording, in order of time.
pub(crate) struct Boundaries(Vec<Boundary>);

impl Boundaries {
    /// From windows that are in order and do not overlap. Nothing outside them reaches a visitor.
    pub fn new(windows: &[RangeInclusive<u64>], switches: &[Switch]) -> Self {
        let mut moments = Vec::new();
        for window in windows {
            moments.push((*window.start(), BoundaryKind::Open));
            moments.push((window.end() + 1, BoundaryKind::Close));
        }
        for switch in switches {
            moments.push((switch.time.0, BoundaryKind::Switch(switch.clone())));
        }
        moments.sort_by_key(|(time, _)| *time);

        let mut boundaries = Vec::new();
        let mut in_window = false;
        for (time, kind) in moments {
            match kind {
                BoundaryKind::Open => in_window = true,
                BoundaryKind::Close => in_window = false,
                BoundaryKind::Switch(_) => {}
            }
            boundaries.push(Boundary { time, kind, in_window });
        }
        Boundaries(boundaries)
    }

    /// How many apply before an event at `time`.
    fn passed(&self, time: u64) -> usize {
        self.0.partition_point(|boundary| boundary.time <= time)
    }

    /// Whether any applies between events at these two times.
    pub fn any_between(&self, first: u64, last: u64) -> bool {
        self.0.get(self.passed(first)).is_some_and(|boundary| boundary.time <= last)
    }

    /// Whether `time` lies in a window.
    pub fn in_window(&self, time: u64) -> bool {
        self.0[..self.passed(time)].last().is_some_and(|boundary| boundary.in_window)
    }

    /// From the start of the first window to the end of the last.
    pub fn span(&self) -> RangeInclusive<u64> {
        let first = self.0.iter().find(|boundary| boundary.in_window);
        let last = self.0.iter().rposition(|boundary| boundary.in_window);
        let close = last.and_then(|last| self.0.get(last + 1));
        let start = first.map_or(0, |open| open.time);
        let end = close.map_or(u64::MAX, |close| close.time.saturating_sub(1));
        start..=end
    }
}

/// How far one thread has come among the boundaries.
#[derive(Clone, Copy, Debug)]
pub(super) struct BoundaryCursor {
    next: usize,
    next_time: u64,
}

impl BoundaryCursor {
    /// A cursor that has passed all that apply before an event at `time`.
    pub fn after(boundaries: &Boundaries, time: u64) -> Self {
        Self::at(boundaries, boundaries.passed(time))
    }

    fn at(boundaries: &Boundaries, next: usize) -> Self {
        let next_time = boundaries.0.get(next).map_or(NEVER, |boundary| boundary.time);
        BoundaryCursor { next, next_time }
    }

    /// Takes up boundaries that have been added at the end.
    pub fn renew(&mut self, boundaries: &Boundaries) {
        *self = Self::at(boundaries, self.next);
    }

    /// Allows for boundaries that it has passed, and that are about to be taken out. [`renew`](Self::renew) follows.
    pub fn forget(&mut self, count: usize) {
        self.next = self.next.saturating_sub(count);
    }

    /// The time of the next boundary, or [`NEVER`].
    #[inline]
    pub fn next_time(&self) -> u64 {
        self.next_time
    }

    /// Passes the next boundary, if it applies before an event at `time`.
    pub fn pass<'a>(&mut self, boundaries: &'a Boundaries, time: u64) -> Option<&'a Boundary> {
        let boundary = boundaries.0.get(self.next)?;
        if boundary.time > time {
            return None;
        }
        *self = Self::at(boundaries, self.next + 1);
        Some(boundary)
    }
}
