//! The unit of parallel work.

use std::ops::Range;

use crate::stack::Tracker;

/// Buffers of one sequence that can be replayed on their own.
pub(crate) struct Chunk {
    pub sequence: usize,
    pub(super) buffers: Range<usize>,
    /// A sequence's first chunk has none.
    pub(super) checkpoint: Option<Checkpoint>,
    /// The events in it that lie inside a window.
    pub events: u64,
}

/// The state of a thread's stack before a chunk.
pub(super) struct Checkpoint {
    /// It lacks the sequence's ancestors, which were not known yet.
    pub tracker: Tracker,
    /// How many of those had ended.
    pub ended_ancestors: usize,
}
