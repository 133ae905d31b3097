//! The one error type of this crate.

use std::fmt;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum ErrorKind {
    /// An option is unknown, has a bad value, or does not go with another.
    Options = 1,
    /// A file, descriptor or socket failed, or there was too little memory.
    Io = 2,
    /// The program has already started a recording.
    AlreadyRecording = 3,
    /// No recording is running.
    NotRecording = 4,
    /// The recording goes straight into its file, so the file cannot be changed.
    Continuous = 5,
    /// The recording has no output to write to.
    NoOutput = 6,
    /// A glob matches no function.
    NoMatch = 7,
    /// This target has no recorder, or its code cannot be patched.
    Unsupported = 8,
}

impl ErrorKind {
    /// The kind that another copy of this crate sent as a number.
    pub(crate) fn from_code(code: u32) -> Self {
        use ErrorKind::*;
        let kinds =
            [Options, AlreadyRecording, NotRecording, Continuous, NoOutput, NoMatch, Unsupported];
        kinds.into_iter().find(|&kind| kind as u32 == code).unwrap_or(Io)
    }
}

/// A failure, with a message that names its cause. A running recording goes on after any of them.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into() }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns an I/O error into one that says what was being done.
#[cfg(recorder)]
pub trait Context<T> {
    /// The error reads "cannot WHAT: CAUSE".
    fn cannot(self, what: impl fmt::Display) -> Result<T, Error>;
}

#[cfg(recorder)]
impl<T> Context<T> for std::io::Result<T> {
    fn cannot(self, what: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot {what}: {cause}")))
    }
}
