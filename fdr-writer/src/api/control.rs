//! What a program can do to the running recording, whoever started it.

use std::path::{Path, PathBuf};

use crate::abi::{Bytes, Handle, Request};
use crate::client::{ask, has_status, runtime};
use crate::error::Error;

/// Whether a recording is running in this process.
pub fn is_recording() -> bool {
    has_status(Request::RECORDING)
}

/// Whether the running recording goes straight into its file: under `fdr record`, or with `%c`.
pub fn is_continuous() -> bool {
    has_status(Request::CONTINUOUS)
}

/// Writes the whole log to its output now, and goes on recording.
///
/// A file is replaced whole, so no reader sees half of it. In continuous mode there is nothing to do.
///
/// # Errors
///
/// If no recording is running, it has no output, or writing fails.
pub fn dump() -> Result<(), Error> {
    ask(Request::Dump(Handle::RUNNING)).map(drop)
}

/// The absolute path that the next [`dump`] writes, or the file of a continuous recording.
pub fn path() -> Option<PathBuf> {
    let (_, path) = ask(Request::Path).ok().filter(|(_, path)| !path.is_empty())?;
    #[cfg(unix)]
    let path = <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(path);
    #[cfg(not(unix))]
    let path = String::from_utf8(path).ok()?;
    Some(path.into())
}

/// Changes where dumps go. Takes a path, with its patterns, or `fd:N`.
///
/// # Errors
///
/// If no recording is running, it is continuous, or the output is bad.
pub fn set_output(output: impl AsRef<Path>) -> Result<(), Error> {
    ask(Request::SetOutput(Bytes::new(output.as_ref().as_os_str().as_encoded_bytes()))).map(drop)
}

/// Starts a new series of dumps, after the last one has been moved away.
///
/// The next dump makes the file anew, with `%t` in its path standing for the time of this call.
/// Counters and records stay; [`clear`] drops them.
///
/// # Errors
///
/// If no recording is running, or it is continuous.
pub fn reset() -> Result<(), Error> {
    ask(Request::Reset).map(drop)
}

/// Sets every counter to zero and forgets the records so far, for the whole process tree.
///
/// # Errors
///
/// If no recording is running or the log cannot grow.
pub fn clear() -> Result<(), Error> {
    ask(Request::Clear).map(drop)
}

/// Turns on the functions of this process whose demangled names match `glob`, and gives their number.
///
/// Other threads may be running those very functions.
///
/// # Errors
///
/// If no recording is running, nothing matches, or the code cannot be made writable.
pub fn enable(glob: &str) -> Result<usize, Error> {
    switch(glob, true)
}

/// Turns off the functions of this process that match `glob`, and gives their number.
///
/// Their counts become lower bounds.
///
/// # Errors
///
/// As for [`enable`].
pub fn disable(glob: &str) -> Result<usize, Error> {
    switch(glob, false)
}

fn switch(glob: &str, on: bool) -> Result<usize, Error> {
    ask(Request::Switch(Bytes::new(glob.as_bytes()), on)).map(|(matched, _)| matched as usize)
}

/// Records a custom event on this thread. Readers show the payload as text if it is UTF-8.
///
/// A payload over 16,000 bytes, or over 3,800 in a ring smaller than 16 MiB, may be counted as lost.
/// Never locks or allocates.
#[inline]
pub fn event(payload: impl AsRef<[u8]>) {
    if let Some(runtime) = runtime() {
        (runtime.event)(0, Bytes::new(payload.as_ref()));
    }
}

/// Records a custom event with a type of the program's choosing. See [`event`].
#[inline]
pub fn typed_event(kind: u16, payload: impl AsRef<[u8]>) {
    if let Some(runtime) = runtime() {
        (runtime.event)(u64::from(kind) + 1, Bytes::new(payload.as_ref()));
    }
}

/// Names this thread in the log, with up to 32 bytes. Otherwise it has the name that the system has.
pub fn set_thread_name(name: &str) {
    if let Some(runtime) = runtime() {
        let cut = fdr_core::cut(name, 32);
        (runtime.name_thread)(Bytes::new(cut.as_bytes()));
    }
}
