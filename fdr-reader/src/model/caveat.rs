//! What a query does not show, in words for the user.

use std::fmt;

/// A reason why a result may differ from what the program did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caveat {
    /// What it is about.
    pub kind: CaveatKind,
    /// One sentence. It may quote the traced program, so a terminal needs it
    /// [made printable](crate::text::printable).
    pub message: String,
}

/// What a [`Caveat`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CaveatKind {
    /// Bytes of the file were skipped.
    Damaged,
    /// The file ends too soon.
    Cut,
    /// Its program is running or was killed.
    Live,
    /// The recorder left a message.
    Notice,
    /// Events, counts or snapshots could not be recorded.
    Lost,
    /// The ring has wrapped.
    Overwritten,
    /// Short calls were taken back, functions were off, or the reader's filters leave something out.
    Filtered,
    /// The log stands for a part of the run.
    Window,
    /// The log has counts only.
    NoTimes,
    /// A binary is gone or has changed, so source lines are missing.
    Symbols,
    /// The recorder left some functions' code alone.
    Unpatched,
    /// Its times are from a [coarse clock](crate::CoarseClock).
    Coarse,
}

impl Caveat {
    pub(crate) fn new(kind: CaveatKind, message: impl Into<String>) -> Self {
        Caveat { kind, message: message.into() }
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
