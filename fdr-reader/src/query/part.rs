//! A part of an open log, to which a query can be narrowed.

use std::ops::RangeInclusive;

use super::within::Within;
use crate::error::Result;
use crate::index::Chunk;
use crate::model::{Function, FunctionIndex};
use crate::open::Contents;
use crate::stack::Visitor;

/// Some times, threads and functions. The default is all of each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// In nanoseconds.
    pub times: Option<RangeInclusive<u64>>,
    /// By their places in [`Log::threads`](crate::Log::threads).
    pub threads: Option<Vec<usize>>,
    /// For the queries that are about selected functions.
    pub function: Option<FunctionIndex>,
}

impl Part {
    #[inline]
    pub(super) fn selects(&self, function: &Function) -> bool {
        self.function.map_or(function.selected, |own| own == function.index)
    }

    #[inline]
    pub(super) fn has_time(&self, time: u64) -> bool {
        self.times.as_ref().is_none_or(|times| times.contains(&time))
    }

    pub(super) fn has_thread(&self, thread: usize) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads.contains(&thread))
    }

    /// The chunks that have its records.
    pub(crate) fn chunks<'a>(&self, contents: &'a Contents) -> Vec<&'a Chunk> {
        let index = &contents.index;
        let times = self.times.clone().unwrap_or(0..=u64::MAX);
        let threads = contents.threads().iter().filter(|thread| self.has_thread(thread.index));
        let sequences = threads.flat_map(|thread| index.threads.sequences_of(thread));
        sequences.flat_map(|sequence| index.chunks_during(sequence, times.clone())).collect()
    }

    /// Replays it on all cores for visitors that add up times, which are cut at its ends.
    pub(super) fn replay<V: Visitor + Send>(
        &self,
        contents: &Contents,
        new: impl Fn() -> V + Sync,
        begin: impl Fn(&mut V, &Chunk) + Sync,
    ) -> Result<Vec<V>> {
        let (index, chunks) = (&contents.index, self.chunks(contents));
        let Some(times) = &self.times else { return index.replay_each(&chunks, new, begin) };
        let workers = index.replay_each(
            &chunks,
            || Within::new(new(), times.clone()),
            |within, chunk| {
                within.begin(index.start_of(chunk));
                begin(&mut within.visitor, chunk);
            },
        )?;
        Ok(workers.into_iter().map(|within| within.visitor).collect())
    }
}
