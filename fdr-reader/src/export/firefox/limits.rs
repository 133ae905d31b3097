//! What bounds a profile's size, and how to tell the user what that has cost.

use crate::model::{Caveat, CaveatKind};
use crate::query::tree::CallTree;
use crate::text;

/// Past about this many samples, neighbouring ones are summed by stack.
const MAX_SAMPLES: u64 = 1_000_000;
/// The most distinct stacks in a thread.
pub(super) const MAX_STACKS: usize = 400_000;
/// The most bytes of markers in a profile.
pub(super) const MAX_MARKER_BYTES: usize = 16 << 20;

/// What the limits have cost so far.
pub(super) struct Limits {
    /// How many stretches of time make one sample, on average.
    pub ratio: u64,
    pub is_folded: bool,
    pub marker_bytes: usize,
    pub dropped_markers: u64,
}

impl Limits {
    /// For a log of so many events.
    pub fn new(events: u64) -> Self {
        let ratio = events.div_ceil(MAX_SAMPLES);
        Limits { ratio, is_folded: false, marker_bytes: 0, dropped_markers: 0 }
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let cure = "--from and --until export a shorter time in full";
        let mut messages = Vec::new();
        if self.ratio > 1 {
            let events = text::count(MAX_SAMPLES, "event");
            let effect = "times stay exact but nearby calls lose their order";
            messages.push(format!("past {events}, {effect}; {cure}"));
        }
        if self.is_folded {
            let depth = CallTree::MAX_DEPTH;
            let stacks = text::number(MAX_STACKS as u64);
            let calls = format!("calls beyond {depth} frames or {stacks} stacks in a thread");
            messages.push(format!("{calls} are folded into the self time of their callers"));
        }
        if self.dropped_markers > 0 {
            let markers = text::count(self.dropped_markers, "marker");
            messages.push(format!("{markers} did not fit; {cure}"));
        }
        messages.into_iter().map(|message| Caveat::new(CaveatKind::Filtered, message)).collect()
    }
}
