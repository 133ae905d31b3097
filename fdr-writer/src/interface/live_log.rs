//! For the supervisor: a live log, its options and its output, from outside the recorded processes.

pub use crate::config::{Config, parse_checked, table as options};
pub use crate::error::Context;
use crate::error::Error;
use crate::error::ErrorKind;
pub use crate::log::backing::Backing;
pub use crate::log::coarse::CoarseClock;
pub use crate::log::functions::Demangle;
pub use crate::log::layout::Glimpse;
pub use crate::log::rewritten::Series;
pub use crate::log::switches::Action;
pub use crate::log::{Log, copy, switches, unmatched};
pub use crate::output::pattern::{Naming, Pattern};
pub use crate::output::service::{Destination, Service};
pub use crate::output::{Opened, Opener, Output, ending, file, inherit, open, save, socket};
pub use crate::sys::identity::Owner;

/// An error with a message of the caller's.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}
