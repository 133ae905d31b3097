//! Messages to the user, from inside a program whose descriptors are its own. Not signal-safe.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use super::file::FileId;
use super::signals::without_io_signals;

/// Whether descriptor 2 leads where it did at the first call, which a constructor makes. A program
/// that has closed it may have opened a file of its own there.
pub fn stderr_is_unchanged() -> bool {
    static FIRST: OnceLock<Option<FileId>> = OnceLock::new();
    let now = FileId::of(libc::STDERR_FILENO).ok();
    *FIRST.get_or_init(|| now) == now
}

/// Says something on stderr, as one write, unless the program has replaced stderr.
pub fn warn(message: impl Display) {
    if !stderr_is_unchanged() {
        return;
    }
    let line = format!("fdr: {message}\n");
    // If stderr is gone there is nowhere else to say it.
    let _ = without_io_signals(|| io::stderr().write_all(line.as_bytes()));
}
