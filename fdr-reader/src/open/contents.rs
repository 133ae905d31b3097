//! All that a query reads. None of it changes once the log is open.

use fdr_core::header::Mode;

use crate::error::{Error, Result};
use crate::index::Index;
use crate::model::{Function, FunctionIndex, Missing, Options, Recording, Thread};

pub(crate) struct Contents {
    pub index: Index,
    pub functions: Vec<Function>,
    pub options: Options,
    /// When the earliest recording began, in nanoseconds since 1970.
    pub start: u64,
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

    pub fn need_times(&self) -> Result<()> {
        if self.has_times() { Ok(()) } else { Err(Error::NoTimes) }
    }
}
