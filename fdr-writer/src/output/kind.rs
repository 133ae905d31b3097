//! What the kinds of output have in common.

use std::path::PathBuf;

use crate::error::Error;
use crate::log::Log;

/// Where a recording's log goes.
pub trait Output: Send + Sync {
    /// Whether the live log is the output itself, so that a dump has nothing to do.
    fn is_continuous(&self) -> bool;

    /// Its file, if it is one.
    fn path(&self) -> Option<PathBuf> {
        None
    }

    /// The same output with its pattern expanded anew, if it has one.
    fn renewed(&self) -> Option<Box<dyn Output>> {
        None
    }

    /// Writes the whole log as it stands.
    fn dump(&self, log: &Log) -> Result<(), Error>;

    /// Writes the log for the last time, when no process records into it any more.
    fn finish(&self, log: &Log) -> Result<(), Error> {
        self.dump(log)
    }
}

/// A live log with its output.
pub struct Opened {
    pub log: Log,
    pub output: Option<Box<dyn Output>>,
    /// Whether another process of this tree made the log.
    pub joined: bool,
    /// Whether each forked child needs a log of its own, since the path has `%p`.
    pub is_per_process: bool,
}

/// Who opens a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opener {
    /// `fdr record`, for which a file is always continuous.
    Supervisor,
    /// The agent of `fdr attach`, which only joins the log of its supervisor.
    Attacher,
    /// A process with `FDR_OPTIONS`, which it may have inherited from one that records to that path.
    Environment,
    /// A program's own call.
    Program,
}
