//! What the log leaves to the binaries: source lines, the names of stripped functions, labels that
//! tell functions of one name apart, short names, and which functions the options select.
//!
//! A file is used only if it is the very build that was recorded. Nothing here knows of records.

pub(crate) mod binaries;
pub(crate) mod inlined;

mod labels;
mod locations;
mod selection;
mod short;

pub(crate) use binaries::name_stripped;
pub(crate) use labels::Labels;
pub use locations::Locations;
pub(crate) use selection::select;
pub(crate) use short::ShortNames;
