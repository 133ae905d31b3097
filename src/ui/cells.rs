//! The cells of a table for people.

use fdr_reader::text;

/// A count, with `>=` if it is a lower bound.
pub fn calls(count: u64, exact: bool) -> String {
    format!("{}{}", if exact { "" } else { ">=" }, text::number(count))
}

/// A duration, with `<=` if it is an upper bound.
pub fn time(length: fdr_reader::Nanos, is_bound: bool) -> String {
    format!("{}{}", if is_bound { "<=" } else { "" }, text::duration(length))
}

/// The margin of a frame with `depth` callers. Past 40 it stops growing and states the depth.
pub fn indent(depth: usize) -> String {
    const LEVELS: usize = 40;
    let margin = "  ".repeat(depth.min(LEVELS));
    if depth > LEVELS { format!("{margin}({depth}) ") } else { margin }
}

/// A figure of the whole run, with `~` if folding has missed events.
pub fn of_run(log: &fdr_reader::Log, cell: String) -> String {
    let is_figure = !["", "-", "?"].contains(&cell.as_str());
    if is_figure && log.is_folding_rough() { format!("~{cell}") } else { cell }
}
