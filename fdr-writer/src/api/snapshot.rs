//! Copies of a running recording, taken while it goes on.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use fdr_core::Nanos;

use crate::abi::{Bytes, Handle, Request, Selection, Writer};
use crate::client::{ask, runtime};
use crate::error::{Error, ErrorKind};

/// A moment of the running recording, to take a [`Snapshot`] from later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub(crate) u64);

impl Timestamp {
    /// Reads the recording's clock. Costs about as much as one recorded call.
    pub fn now() -> Self {
        Timestamp(runtime().map_or(0, |runtime| (runtime.now)()))
    }
}

/// A part of the running recording to write out. No recorded thread waits for it.
///
/// ```no_run
/// use fdr_writer::{Snapshot, Timestamp};
///
/// let start = Timestamp::now();
/// // Serve a request, and find that it was slow.
/// Snapshot::since(start).save("slow.fdr")?;
/// # Ok::<(), fdr_writer::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Snapshot(pub(crate) Selection);

impl Snapshot {
    /// All that the recording holds.
    pub fn all() -> Self {
        Snapshot(Selection::default())
    }

    /// What has happened since `start`.
    pub fn since(start: Timestamp) -> Self {
        Snapshot(Selection { since_ticks: start.0, ..Selection::default() })
    }

    /// What has happened in this much time before the snapshot is written.
    pub fn last(duration: Duration) -> Self {
        Snapshot(Selection { last_nanos: Nanos::from(duration).0.max(1), ..Selection::default() })
    }

    /// Keeps only the records of the thread that writes the snapshot. Counters cover all threads.
    pub fn this_thread(self) -> Self {
        Snapshot(Selection { this_thread: true, ..self.0 })
    }

    /// Writes the snapshot to a file, which appears whole or not at all.
    ///
    /// The path takes the patterns of [`Options::output`](crate::Options::output).
    ///
    /// # Errors
    ///
    /// If no recording is running or the file cannot be written.
    pub fn save(self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.save_from(Handle::RUNNING, path.as_ref())
    }

    /// Writes the snapshot to any writer.
    ///
    /// # Errors
    ///
    /// If no recording is running or the writer fails.
    pub fn write_to(self, mut writer: impl Write) -> Result<(), Error> {
        self.write_from(Handle::RUNNING, &mut writer)
    }

    pub(crate) fn save_from(self, handle: Handle, path: &Path) -> Result<(), Error> {
        ask(Request::Save(handle, self.0, Bytes::new(path.as_os_str().as_encoded_bytes())))
            .map(drop)
    }

    pub(crate) fn write_from(self, handle: Handle, writer: &mut dyn Write) -> Result<(), Error> {
        let failed = |cause| Error::new(ErrorKind::Io, format!("cannot write the log: {cause}"));
        Writer::lend(writer, |lent| ask(Request::Write(handle, self.0, lent)))
            .map_err(failed)??;
        writer.flush().map_err(failed)
    }
}
