//! The calls that a thread had open when `fdr attach` came.

use std::path::Path;
use std::sync::Arc;

use fdr_core::Nanos;

/// A thread's stack just before the recording began. It comes from unwind tables, and not from records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct UnwoundStack {
    /// When it was unwound.
    pub time: Nanos,
    /// Its recording's place in [`Log::recordings`](crate::Log::recordings).
    pub recording: usize,
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// The thread's name.
    pub name: String,
    /// The executable that its process ran.
    pub program: Arc<Path>,
    /// The outermost first. Any of them may have returned since.
    pub frames: Vec<UnwoundFrame>,
    /// Whether the first frame is the thread's first function.
    pub is_whole: bool,
}

impl UnwoundStack {
    /// The last part of its program's path.
    pub fn program_name(&self) -> &str {
        self.program.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// One call of an [`UnwoundStack`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct UnwoundFrame {
    /// The function's readable name, or else its object and its address.
    pub name: Arc<str>,
    /// The file that holds it. Empty for code that was made at run time.
    pub object: Arc<Path>,
    pub(crate) address: u64,
}
