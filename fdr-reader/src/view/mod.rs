//! What `fdr view` and `fdr top` ask of a log. It is no part of the API.

mod bars;
mod detail;
mod figures;
mod marks;
mod sketch;
mod zoom;

pub use crate::query::part::Part;
pub use bars::{Bar, Note, Rows};
pub use detail::{Detail, Spot, detail, slow_call};
pub use figures::{Figures, call_tree, figures, files, neighbours, slowest};
pub use marks::{DrawnWait, GapKind, gaps, off_counts, waits};
pub use zoom::Zoom;
