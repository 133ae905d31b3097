//! What `fdr-tracing` records through. No part of the API.
//!
//! A span is an async call whose polls are the times for which it is entered.

mod callsite;
mod table;

pub use fdr_core::values::{MAX_VALUES, Tag};

pub use self::callsite::{Description, Site, is_recording, listen};
pub use self::table::{Parent, Spans};
pub use super::values::{Text, Values};
