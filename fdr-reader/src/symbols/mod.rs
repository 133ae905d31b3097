//! What the log leaves to the binaries: source lines, the names of stripped functions, and labels that
//! tell functions of one name apart.
//!
//! A file is used only if it is the very build that was recorded. Nothing here knows of records.

mod binaries;
mod dwarf;
mod labels;
mod locations;

pub(crate) use binaries::name_stripped;
pub(crate) use labels::Labels;
pub use locations::Locations;
