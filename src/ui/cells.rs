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
    if log.is_folding_rough() { bounded(cell, true, true) } else { cell }
}

/// A time with `<=` if it may be too high, `>=` if it may be too low, and `~` if it may be either.
pub fn bounded(cell: String, may_be_high: bool, may_be_low: bool) -> String {
    let figure = cell.trim_start_matches(['<', '>', '=', '~']);
    if !figure.starts_with(|first: char| first.is_ascii_digit()) {
        return cell;
    }
    let may_be_high = may_be_high || cell.starts_with(['<', '~']);
    match (may_be_high, may_be_low || cell.starts_with(['>', '~'])) {
        (true, true) => format!("~{figure}"),
        (true, false) => format!("<={figure}"),
        (false, true) => format!(">={figure}"),
        (false, false) => cell,
    }
}
