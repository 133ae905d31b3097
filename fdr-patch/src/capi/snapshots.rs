//! Copies of the running recording.

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use fdr_writer::interface::events::{runtime, timestamp};
use fdr_writer::{ErrorKind, Snapshot};

use super::convert::{Callback, Failure, WriteFn, bytes, status};

fn for_threads(snapshot: Snapshot, threads: c_int) -> Result<Snapshot, Failure> {
    match threads {
        0 => Ok(snapshot),
        1 => Ok(snapshot.this_thread()),
        _ => Err(Failure(
            ErrorKind::Options,
            format!("{threads} is neither FDR_ALL_THREADS nor FDR_THIS_THREAD"),
        )),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_now() -> u64 {
    runtime().map_or(0, |runtime| (runtime.now)())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_snapshot_since(
    since: u64,
    threads: c_int,
    path: *const c_char,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes a C string.
        let path = unsafe { bytes(path) }?;
        Ok(for_threads(Snapshot::since(timestamp(since)), threads)?.save(path)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_snapshot_since_to_writer(
    since: u64,
    threads: c_int,
    write: WriteFn,
    context: *mut c_void,
) -> c_int {
    status(|| {
        Ok(for_threads(Snapshot::since(timestamp(since)), threads)?
            .write_to(Callback(write, context))?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_snapshot_last(
    nanoseconds: u64,
    threads: c_int,
    path: *const c_char,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes a C string.
        let path = unsafe { bytes(path) }?;
        Ok(for_threads(Snapshot::last(Duration::from_nanos(nanoseconds)), threads)?.save(path)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_snapshot_last_to_writer(
    nanoseconds: u64,
    threads: c_int,
    write: WriteFn,
    context: *mut c_void,
) -> c_int {
    status(|| {
        Ok(for_threads(Snapshot::last(Duration::from_nanos(nanoseconds)), threads)?
            .write_to(Callback(write, context))?)
    })
}
