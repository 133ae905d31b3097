//! A recording that the program starts itself.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fdr_writer::interface::system::ProgramState;
use fdr_writer::{ErrorKind, Finalized, Recorder};

use super::convert::{Callback, Failure, WriteFn, bytes, status, utf8};
use crate::start;

/// What `fdr_init` has started.
#[derive(Default)]
struct Own {
    running: Option<Recorder>,
    finalized: Option<Arc<Finalized>>,
}

/// The lock is held only to move them. Dropping one writes a log, so that comes after the statement.
fn own() -> MutexGuard<'static, Own> {
    static OWN: Mutex<Own> = Mutex::new(Own { running: None, finalized: None });
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn finalized() -> Result<Arc<Finalized>, Failure> {
    const NONE: &str =
        "no recording is finalized; call fdr_finalize first, or fdr_dump to go on recording";
    own().finalized.clone().ok_or_else(|| Failure(ErrorKind::NotRecording, NONE.into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_init(options: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the caller passes null or a C string.
        let options = if options.is_null() { "" } else { unsafe { utf8(options) }? }.parse()?;
        if own().running.is_some() {
            let why = "a recording is already running; call fdr_finalize first";
            return Err(Failure(ErrorKind::AlreadyRecording, why.into()));
        }
        let earlier = own().finalized.take();
        drop(earlier);
        start::ensure();
        let recorder = Recorder::init(options)?;
        own().running = Some(recorder);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_finalize() -> c_int {
    status(|| {
        let Some(recorder) = own().running.take() else {
            return Err(Failure(
                ErrorKind::NotRecording,
                "fdr_init has started no recording".into(),
            ));
        };
        let finalized = Arc::new(recorder.finalize());
        let earlier = own().finalized.replace(finalized);
        drop(earlier);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_flush() -> c_int {
    status(|| Ok(finalized()?.flush()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_flush_to(path: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    status(|| Ok(finalized()?.flush_to(unsafe { bytes(path) }?)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_flush_to_writer(write: WriteFn, context: *mut c_void) -> c_int {
    status(|| Ok(finalized()?.flush_to_writer(Callback(write, context))?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_close() {
    let _state = ProgramState::save();
    let closed = std::mem::take(&mut *own());
    drop(closed);
}
