//! gcc's counters of arcs. They become `.gcda` files, from which gcc's own gcov works out the lines.

mod data;
mod flow;
mod gcov;
mod notes;
mod units;

pub(crate) use data::files;
pub(crate) use gcov::measure;
pub(crate) use units::entries;
