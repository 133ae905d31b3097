//! The lifecycle of a recording that the program starts itself.

use std::io::Write;
use std::path::Path;

use super::options::Options;
use super::snapshot::Snapshot;
use crate::abi::{Bytes, Handle, Request};
use crate::client::ask;
use crate::error::Error;

/// A running recording. Dropping it finalizes and flushes it.
///
/// A program needs none of this to run under `fdr record` or `FDR_OPTIONS`.
///
/// ```no_run
/// use fdr_writer::{Options, Recorder};
///
/// let recorder = Recorder::init(Options::new().output("app.fdr"))?;
/// // Instrumented calls are recorded here.
/// recorder.finalize().flush()?;
/// # Ok::<(), fdr_writer::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the recording ends when this is dropped"]
pub struct Recorder(Finalized);

impl Recorder {
    /// Starts recording every thread of the process, and the children that it forks.
    ///
    /// If `fdr record` or `FDR_OPTIONS` has started a recording, this joins it: only the output of
    /// `options` is used, and that recording goes on after [`finalize`](Self::finalize).
    ///
    /// # Errors
    ///
    /// If an option is bad, the output cannot be made, or another `Recorder` is running.
    pub fn init(options: Options) -> Result<Recorder, Error> {
        let (handle, _) = ask(Request::Init(Bytes::new(options.text()?.as_bytes())))?;
        #[cfg(recorder)]
        crate::client::constructor::follow_recording();
        Ok(Recorder(Finalized(Handle(handle))))
    }

    /// Stops recording. Waits for no thread: each closes its buffer at its next event.
    pub fn finalize(self) -> Finalized {
        // This fails only for a handle that was closed, and we hold it.
        let _ = ask(Request::Finalize(self.0.0));
        #[cfg(recorder)]
        crate::client::constructor::follow_recording();
        self.0
    }
}

/// A recording that has stopped and can be written out, any number of times.
///
/// A flush includes what blocked threads still hold. [`Recorder::init`] may be called again at once.
/// If the recording has an output and was not flushed, dropping it flushes it.
#[derive(Debug)]
pub struct Finalized(Handle);

impl Finalized {
    /// Writes the log to the recording's output. In continuous mode it is there already.
    ///
    /// # Errors
    ///
    /// If the recording has no output, or writing fails. The log can still be flushed elsewhere.
    pub fn flush(&self) -> Result<(), Error> {
        ask(Request::Dump(self.0)).map(drop)
    }

    /// Writes the log to a file, which appears whole or not at all.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn flush_to(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        Snapshot::all().save_from(self.0, path.as_ref())
    }

    /// Writes the log to any writer.
    ///
    /// # Errors
    ///
    /// If the writer fails.
    pub fn flush_to_writer(&self, mut writer: impl Write) -> Result<(), Error> {
        Snapshot::all().write_from(self.0, &mut writer)
    }
}

impl Drop for Finalized {
    fn drop(&mut self) {
        if let Err(error) = ask(Request::Close(self.0)) {
            let _ = writeln!(std::io::stderr(), "fdr: {error}");
        }
    }
}
