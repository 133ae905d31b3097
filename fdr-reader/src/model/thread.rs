//! A thread of a recording.

use std::path::Path;
use std::sync::Arc;

use fdr_core::Nanos;

/// A thread that has records in the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Thread {
    /// Its place in [`Log::threads`](crate::Log::threads).
    pub index: usize,
    /// Its recording's place in [`Log::recordings`](crate::Log::recordings).
    pub recording: usize,
    /// Its number, unique in the recording although the system reuses ids.
    pub number: u32,
    /// The host's name.
    pub host: Arc<str>,
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// Its latest name.
    pub name: String,
    /// The executable that its process ran, or an empty path.
    pub program: Arc<Path>,
    /// When its records begin.
    pub start: Nanos,
    /// The time of its last event.
    pub end: Nanos,
    /// Its events inside the window.
    pub events: u64,
    /// Whether its records go back to its start, without a gap.
    pub is_whole: bool,
    /// Whether the log shows that it ended.
    pub has_ended: bool,
    /// The core that it was last seen on.
    pub cpu: Option<u16>,
    pub(crate) program_number: u32,
}

impl Thread {
    /// The last part of its program's path.
    pub fn program_name(&self) -> &str {
        self.program.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The same for the threads of one process, while it runs one program.
    pub(crate) fn process(&self) -> (usize, u32, u32) {
        (self.recording, self.pid, self.program_number)
    }
}
