//! All that a query reads. None of it changes once the log is open.

use fdr_core::header::Mode;
use fdr_core::watched;
use zerocopy::FromBytes;

use crate::error::{Error, Result};
use crate::index::Index;
use crate::model::{
    CoarseClock, Function, FunctionIndex, Missing, Options, Recording, Schedule, Thread, Time, Wait,
};

pub(crate) struct Contents {
    pub index: Index,
    pub functions: Vec<Function>,
    /// For each thread.
    pub schedules: Vec<Schedule>,
    pub options: Options,
    /// When the earliest recording began, in nanoseconds since 1970.
    pub start: u64,
}

fn folded_events(runs: &[&watched::Run]) -> u64 {
    runs.iter().map(|run| run.events.get()).fold(0, u64::saturating_add)
}

impl Contents {
    pub fn recordings(&self) -> &[Recording] {
        &self.index.recordings.all
    }

    pub fn threads(&self) -> &[Thread] {
        &self.index.threads.all
    }

    #[inline]
    pub fn function(&self, index: FunctionIndex) -> &Function {
        &self.functions[index.get()]
    }

    /// What all recordings together do not hold.
    pub fn missing(&self) -> Missing {
        let all = self.recordings().iter().map(|recording| recording.missing);
        all.fold(Missing::default(), |sum, one| sum.combine(one, u64::saturating_add))
    }

    pub fn has_times(&self) -> bool {
        self.recordings().iter().any(|recording| recording.mode != Mode::Count)
    }

    pub fn coarse_clocks(&self) -> impl Iterator<Item = &CoarseClock> {
        self.recordings().iter().filter_map(|recording| recording.coarse_clock.as_ref())
    }

    pub fn coarse_clock_of(&self, thread: usize) -> Option<&CoarseClock> {
        self.recordings()[self.threads()[thread].recording].coarse_clock.as_ref()
    }

    pub fn has_waits(&self) -> bool {
        self.recordings().iter().any(Recording::has_waits)
    }

    /// The waits of a sequence's thread. None in a log that has none, where every split is unknown.
    pub fn waits_of(&self, sequence: usize) -> &[Wait] {
        if self.has_waits() {
            &self.schedules[self.index.thread_of(sequence).index].stamped().waits
        } else {
            &[]
        }
    }

    pub fn need_waits(&self) -> Result<()> {
        if self.options.time == Time::Wall || self.has_waits() {
            Ok(())
        } else {
            Err(Error::NoWaits)
        }
    }

    /// Whether no filter or window keeps a query from looking at the whole run.
    pub fn is_about_whole_run(&self) -> bool {
        !self.options.narrows_records()
            && !self.options.hides_functions()
            && self.index.files.logs.iter().all(|log| log.header.window_start.get() == 0)
    }

    /// The start of each recording's Run block, if those are to stand in for rings that have wrapped.
    pub fn runs(&self) -> Option<Vec<&watched::Run>> {
        if self.missing().overwritten_events == 0 || !self.is_about_whole_run() {
            return None;
        }
        let runs = self
            .recordings()
            .iter()
            .map(|one| Some(watched::Run::ref_from_prefix(one.watched.run.as_ref()?).ok()?.0));
        let runs: Vec<&watched::Run> = runs.collect::<Option<_>>()?;
        // A supervisor that could hardly keep up has less to tell than the ring.
        (folded_events(&runs) >= self.index.events() / 2).then_some(runs)
    }

    /// Whether those blocks lack calls that took no tick of a coarse clock.
    pub fn are_runs_thinned(&self) -> bool {
        self.runs().is_some_and(|runs| runs.iter().any(|run| run.is_thinned != 0))
    }

    /// How many events those blocks lack, and of how many.
    pub fn unfolded_events(&self) -> Option<(u64, u64)> {
        let runs = self.runs()?;
        // Several dumps have events that also count as overwritten.
        let in_ring = runs.iter().map(|run| run.events_in_ring.get()).fold(0, u64::saturating_add);
        let is_live = self.recordings().iter().any(|one| one.is_live);
        let kept = if is_live { self.index.events() } else { in_ring };
        let all = self.missing().overwritten_events.saturating_add(kept);
        let missed = all.saturating_sub(folded_events(&runs));
        (missed > 0).then_some((missed, all))
    }

    pub fn need_times(&self) -> Result<()> {
        if self.has_times() { Ok(()) } else { Err(Error::NoTimes) }
    }
}
