//! Arguments from C, and results for it.

use std::cell::Cell;
use std::ffi::{OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;

use fdr_writer::ErrorKind;
use fdr_writer::interface::system::ProgramState;

use crate::environment::list;

thread_local! {
    // An array, since a destructor would make the C library allocate.
    static MESSAGE: Cell<[u8; MESSAGE_LEN]> = const { Cell::new([0; _]) };
}

const MESSAGE_LEN: usize = 384;

pub struct Failure(pub ErrorKind, pub String);

impl From<fdr_writer::Error> for Failure {
    fn from(error: fdr_writer::Error) -> Self {
        Failure(error.kind(), error.to_string())
    }
}

/// Runs the body of a function that returns a count or an error code.
pub fn count(body: impl FnOnce() -> Result<usize, Failure>) -> c_int {
    let _state = ProgramState::save();
    match body() {
        Ok(count) => count as c_int,
        Err(Failure(kind, message)) => {
            let cut = &message[..message.floor_char_boundary(MESSAGE_LEN - 1)];
            MESSAGE.set(fdr_core::nul_padded(cut.as_bytes()));
            -(kind as c_int)
        }
    }
}

/// Runs the body of a function that returns `FDR_OK` or an error code.
pub fn status(body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    count(|| body().map(|()| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

/// # Safety
///
/// `text` must be null or a C string that lives for `'a`.
pub unsafe fn bytes<'a>(text: *const c_char) -> Result<&'a OsStr, Failure> {
    // SAFETY: the caller's promise.
    match unsafe { list::text(text) } {
        Some(text) => Ok(OsStr::from_bytes(text.to_bytes())),
        None => Err(Failure(ErrorKind::Options, "a string is NULL".into())),
    }
}

/// # Safety
///
/// As for [`bytes`].
pub unsafe fn utf8<'a>(text: *const c_char) -> Result<&'a str, Failure> {
    // SAFETY: the caller passes null or a C string.
    let text = unsafe { bytes(text) }?;
    text.to_str().ok_or_else(|| Failure(ErrorKind::Options, format!("{text:?} is not UTF-8")))
}

pub type WriteFn = Option<unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> c_int>;

pub struct Callback(pub WriteFn, pub *mut c_void);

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
