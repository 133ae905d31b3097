//! The C API. `include/fdr.h` documents each function and says what its caller must promise.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fdr_writer::__internal::{self as writer, Bytes, sys::ProgramState};
use fdr_writer::{ErrorKind, Finalized, Recorder, Snapshot};

use super::event;

/// The recording that `fdr_init` started. The lock is held only to move it.
static RECORDING: Mutex<(Option<Recorder>, Option<Arc<Finalized>>)> = Mutex::new((None, None));

fn recording() -> MutexGuard<'static, (Option<Recorder>, Option<Arc<Finalized>>)> {
    RECORDING.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    // An array, since a destructor would make the C library allocate.
    static MESSAGE: Cell<[u8; 384]> = const { Cell::new([0; _]) };
}

struct Failure(ErrorKind, String);

impl From<fdr_writer::Error> for Failure {
    fn from(error: fdr_writer::Error) -> Self {
        Failure(error.kind(), error.to_string())
    }
}

/// Runs the body of a function that returns a count or an error code.
fn count(body: impl FnOnce() -> Result<usize, Failure>) -> c_int {
    let _state = ProgramState::save();
    body().map_or_else(
        |Failure(kind, message)| {
            MESSAGE
                .set(fdr_core::nul_padded(&message.as_bytes()[..message.floor_char_boundary(383)]));
            -(kind as c_int)
        },
        |count| count as c_int,
    )
}

/// Runs the body of a function that returns `FDR_OK` or an error code.
fn status(body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    count(|| body().map(|()| 0))
}

unsafe fn bytes<'a>(text: *const c_char) -> Result<&'a OsStr, Failure> {
    // SAFETY: the caller passes null or a C string.
    let text =
        (!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()));
    text.ok_or_else(|| Failure(ErrorKind::Options, "a string is NULL".into()))
}

unsafe fn utf8<'a>(text: *const c_char) -> Result<&'a str, Failure> {
    // SAFETY: the caller passes null or a C string.
    let text = unsafe { bytes(text) }?;
    text.to_str().ok_or_else(|| Failure(ErrorKind::Options, format!("{text:?} is not UTF-8")))
}

type WriteFn = Option<unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> c_int>;

struct Callback(WriteFn, *mut c_void);

impl io::Write for Callback {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = self.0.ok_or_else(|| io::Error::other("the write function is NULL"))?;
        // SAFETY: the program gave this function and context for this purpose.
        match unsafe { write(self.1, bytes.as_ptr().cast(), bytes.len()) } {
            0 => Ok(bytes.len()),
            code => Err(io::Error::other(format!("the write function returned {code}"))),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn finalized() -> Result<Arc<Finalized>, Failure> {
    recording().1.clone().ok_or_else(|| {
        Failure(
            ErrorKind::NotRecording,
            "no recording is finalized; call fdr_finalize first, or fdr_dump to go on recording"
                .into(),
        )
    })
}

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
pub extern "C" fn fdr_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_init(options: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the caller passes null or a C string.
        let options = if options.is_null() { "" } else { unsafe { utf8(options) }? }.parse()?;
        if recording().0.is_some() {
            return Err(Failure(
                ErrorKind::AlreadyRecording,
                "a recording is already running; call fdr_finalize first".into(),
            ));
        }
        let earlier = recording().1.take();
        drop(earlier);
        // A constructor of the program may get here before ours has run.
        super::loader::start();
        let recorder = Recorder::init(options)?;
        recording().0 = Some(recorder);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_finalize() -> c_int {
    status(|| {
        let recorder = recording().0.take();
        let recorder = recorder.ok_or_else(|| {
            Failure(ErrorKind::NotRecording, "fdr_init has started no recording".into())
        })?;
        let finalized = Some(Arc::new(recorder.finalize()));
        let earlier = std::mem::replace(&mut recording().1, finalized);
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
    let closed = std::mem::take(&mut *recording());
    drop(closed);
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_is_recording() -> c_int {
    count(|| Ok(fdr_writer::is_recording().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_is_continuous() -> c_int {
    count(|| Ok(fdr_writer::is_continuous().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_dump() -> c_int {
    status(|| Ok(fdr_writer::dump()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_path(buffer: *mut c_char, size: usize) -> usize {
    let _state = ProgramState::save();
    let path = fdr_writer::path().unwrap_or_default();
    let path = path.as_os_str().as_bytes();
    if let Some(room) = size.checked_sub(1).filter(|_| !buffer.is_null()) {
        let len = path.len().min(room);
        // SAFETY: the caller's buffer has `size` bytes, which is more than `len`.
        unsafe {
            buffer.cast::<u8>().copy_from_nonoverlapping(path.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    path.len()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_set_output(output: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    status(|| Ok(fdr_writer::set_output(unsafe { bytes(output) }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_reset() -> c_int {
    status(|| Ok(fdr_writer::reset()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_clear() -> c_int {
    status(|| Ok(fdr_writer::clear()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_now() -> u64 {
    writer::runtime().map_or(0, |runtime| (runtime.now)())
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
        Ok(for_threads(Snapshot::since(writer::timestamp(since)), threads)?.save(path)?)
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
        Ok(for_threads(Snapshot::since(writer::timestamp(since)), threads)?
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

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_enable(glob: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    count(|| Ok(fdr_writer::enable(unsafe { utf8(glob) }?)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_disable(glob: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    count(|| Ok(fdr_writer::disable(unsafe { utf8(glob) }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_enable_function(function: usize) -> c_int {
    status(|| Ok(writer::switch_at(function, true)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_disable_function(function: usize) -> c_int {
    status(|| Ok(writer::switch_at(function, false)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_set_thread_name(name: *const c_char) {
    // SAFETY: the caller passes null or a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    writer::runtime().inspect(|runtime| (runtime.name_thread)(Bytes::new(name.to_bytes())));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_event(payload: *const c_void, size: usize) {
    // SAFETY: the caller passes `size` bytes.
    unsafe { event::emit(0, payload.cast(), size) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_typed_event(kind: u16, payload: *const c_void, size: usize) {
    // SAFETY: the caller passes `size` bytes.
    unsafe { event::emit(u64::from(kind) + 1, payload.cast(), size) };
}
