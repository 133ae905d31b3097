//! All that a tracker must know besides the records. None of it changes while a tracker runs.

use std::sync::Arc;

use super::boundary::Boundaries;
use super::ids::IdInfo;
use super::switches::Switches;
use crate::clock::{Clock, NEVER};
use crate::model::Entry;

/// What the threads of one recording share.
pub(crate) struct RecordingContext {
    /// By function id.
    pub ids: Vec<IdInfo>,
    pub clock: Clock,
    pub boundaries: Boundaries,
    pub switches: Arc<Switches>,
}

impl RecordingContext {
    /// The context of a thread in the process `pid`.
    pub fn thread<'a>(&'a self, pid: u32, exitless: &'a [Entry]) -> Context<'a> {
        let RecordingContext { ids, clock, boundaries, switches } = self;
        Context { ids, clock, boundaries, switches, pid, exitless }
    }
}

/// The context of one thread.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub ids: &'a [IdInfo],
    pub clock: &'a Clock,
    pub boundaries: &'a Boundaries,
    pub switches: &'a Arc<Switches>,
    pub pid: u32,
    /// The entries whose exits may be unrecorded, sorted. Their calls end at once.
    pub exitless: &'a [Entry],
}

impl Context<'_> {
    /// The time of the first exitless entry from `time` on.
    #[inline]
    pub fn next_exitless(&self, time: u64) -> u64 {
        let next = self.exitless.partition_point(|entry| entry.time < time);
        self.exitless.get(next).map_or(NEVER, |entry| entry.time)
    }
}
