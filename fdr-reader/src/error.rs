//! Why a log cannot be read or an export written. Damage inside a log is a [`Caveat`](crate::Caveat).

use std::io;
use std::path::{Path, PathBuf};

/// The result of reading or exporting.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, worded for the user with its cause and its cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} does not exist; `fdr record -o LOG -- PROGRAM` makes a log", path.display())]
    Missing { path: PathBuf },
    #[error(
        "{} is not an fdr log: {found}; `fdr record -o LOG -- PROGRAM` makes one",
        path.display()
    )]
    NotALog { path: PathBuf, found: &'static str },
    #[error("{} holds no *.fdr or *.fdr.live log; name the logs themselves", path.display())]
    EmptyDirectory { path: PathBuf },
    #[error(
        "{} has format version {version}, and this fdr reads version 1; upgrade fdr",
        path.display()
    )]
    Version { path: PathBuf, version: u32 },
    #[error(
        "{} was truncated or changed while it was read; try again, or read a copy",
        path.display()
    )]
    Changed { path: PathBuf },
    #[error("cannot write a temporary file: {cause}; set TMPDIR to a directory with room")]
    Temporary { cause: io::Error },
    #[error(
        "thread {tid} is more than {limit} calls deep, which is the most that fdr reads; \
         leave the thread out, or record with --skip for the recursive function"
    )]
    TooDeep { tid: u32, limit: usize },
    #[error(
        "the log has no times, since it was recorded with --mode count; \
         `fdr report` and `fdr coverage` show its counts, and --mode ring or stream records times"
    )]
    NoTimes,
    /// CPU time or blocked time was asked for.
    #[error(
        "the log does not say when its threads waited; `fdr record` and `fdr attach` record that, where the \
         kernel allows perf_event_open"
    )]
    NoWaits,
    #[error(
        "the log holds no recorded call that the filters let through, so there is nothing to draw"
    )]
    NoCalls,
    #[error(
        "no tick of the coarse clock came during these calls, so there is nothing to draw; record with a shorter --tick"
    )]
    NoTicks,
    #[error(
        "cannot use {} as an instrumentation map: {why}; give --instr-map the traced binary, \
         or what `llvm-xray extract --symbolize` writes for it", path.display()
    )]
    InstrMap { path: PathBuf, why: String },
    #[error(
        "the map in {} cannot belong to {}: {why}; give --instr-map the build that wrote the log, \
         or leave it out to see ids", map.display(), log.display()
    )]
    WrongMap { map: PathBuf, log: PathBuf, why: String },
    #[error(
    "no lines: {} {why}, or leave it out with --exclude", path.display()
)]
    OtherBuild { path: PathBuf, why: &'static str },

    #[error(
    "no lines: {} has no coverage mapping that this fdr reads; keep its __llvm_cov sections, or use \
     `fdr convert --to profraw` and llvm-cov", path.display()
)]
    NoMapping { path: PathBuf },

    #[error(
    "no lines: cannot read {}, which gcc wrote with the build: {cause}; put it back, build and record again, \
     or leave it out with --exclude", path.display()
)]
    NoNotes { path: PathBuf, cause: io::Error },

    #[error(
    "no lines: {} is of another build than the one that was recorded; restore it, build and record again, \
     or leave it out with --exclude", path.display()
)]
    StaleNotes { path: PathBuf },

    #[error(
    "no lines: two builds that were recorded have each written {}; read their logs apart, build each in a \
     directory of its own, or leave it out with --exclude", notes.display()
)]
    TwoBuilds { notes: PathBuf },

    #[error(
        "no lines: they need gcov {major}, which comes with the gcc that built the program; install that, \
     or set GCOV to its path"
    )]
    NoGcov { major: u32 },

    #[error("no lines: gcov failed on {} or a file after it: {why}", notes.display())]
    Gcov { notes: PathBuf, why: String },

    /// Files of counters were asked for.
    #[error("the log has no line counters of {compilers}; build with {cure}")]
    NoCounters { compilers: &'static str, cure: &'static str },

    /// The output of an export failed.
    #[error(transparent)]
    Write(#[from] io::Error),
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Missing { path: path.to_owned() },
            io::ErrorKind::UnexpectedEof => Error::Changed { path: path.to_owned() },
            _ => Error::Read { path: path.to_owned(), cause },
        }
    }

    pub(crate) fn temporary(cause: io::Error) -> Self {
        Error::Temporary { cause }
    }
}
