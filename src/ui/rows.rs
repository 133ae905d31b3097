//! In which form rows are printed, and how many of them.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use fdr_reader::text;

use super::output;

/// How a result is printed.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// A row for each line, with times in nanoseconds
    Csv,
    /// One object, with times in nanoseconds
    Json,
}

/// How many rows to show: as asked, or a screenful if a person is looking.
pub fn top(asked: Option<usize>, is_table: bool, path: Option<&Path>) -> usize {
    match asked {
        None if is_table && output::is_stdout(path) && io::stdout().is_terminal() => 40,
        None | Some(0) => usize::MAX,
        Some(rows) => rows,
    }
}

/// Ends a table that shows only the first `top` of its `rows`.
pub fn rest(out: &mut dyn Write, rows: usize, top: usize) -> io::Result<()> {
    match rows.saturating_sub(top) {
        0 => Ok(()),
        more => writeln!(out, "... and {} more; --top 0 shows all", text::number(more as u64)),
    }
}
