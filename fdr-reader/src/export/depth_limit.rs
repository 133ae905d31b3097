//! Keeps a timeline within the depth that Perfetto can hold.
//!
//! Perfetto drops a slice under 512 others, and then lets its end close the slice above.

use crate::model::{Caveat, CaveatKind};
use crate::query::walk::Step;
use crate::text;

/// The most frames in a stack. That leaves one level for instants, which Perfetto stacks like slices.
const MAX_DEPTH: usize = 511;

/// Leaves out the frames beyond [`MAX_DEPTH`], whose time so counts as that of the last one kept.
#[derive(Default)]
pub(super) struct DepthLimit {
    /// The slices left out under the deepest slice that is open.
    pending: u64,
    total: u64,
}

impl DepthLimit {
    /// The name of the note that says how many slices were left out under a slice.
    pub const NOTE: &str = "fdr_folded";

    /// Takes each step of a walk, and says whether to leave it out.
    pub fn hides(&mut self, step: &Step<'_>) -> bool {
        match step {
            Step::Push { callers, .. } if callers.len() >= MAX_DEPTH => {
                self.pending += 1;
                self.total += 1;
                true
            }
            Step::Pop { callers, .. } => callers.len() >= MAX_DEPTH,
            Step::Call(call) => call.callers.len() >= MAX_DEPTH,
            _ => false,
        }
    }

    /// At a pop that is not hidden: how many slices were left out under it, if any.
    pub fn take_note(&mut self) -> Option<u64> {
        let slices = std::mem::take(&mut self.pending);
        (slices > 0).then_some(slices)
    }

    /// A sentence for the user, if anything was left out.
    pub fn caveat(&self) -> Option<Caveat> {
        if self.total == 0 {
            return None;
        }
        let slices = text::count(self.total, "slice");
        let note = Self::NOTE;
        let message = format!(
            "Perfetto shows only {MAX_DEPTH} frames of a stack, so the slices marked {note} stand \
             for {slices} more; --to parquet keeps every call"
        );
        Some(Caveat::new(CaveatKind::Filtered, message))
    }
}
