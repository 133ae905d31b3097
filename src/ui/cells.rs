//! The cells of a table for people.

use fdr_reader::{Log, Nanos, Timing, text};

/// A count, with `>=` if it is a lower bound.
pub fn calls(count: u64, exact: bool) -> String {
    format!("{}{}", if exact { "" } else { ">=" }, text::number(count))
}

/// A duration, with `<=` if it is an upper bound.
pub fn time(length: Nanos, is_bound: bool) -> String {
    format!("{}{}", if is_bound { "<=" } else { "" }, text::duration(length))
}

/// The margin of a frame with `depth` callers. Past 40 it stops growing and states the depth.
pub fn indent(depth: usize) -> String {
    const LEVELS: usize = 40;
    let margin = "  ".repeat(depth.min(LEVELS));
    if depth > LEVELS { format!("{margin}({depth}) ") } else { margin }
}

/// A figure of the whole run, with `~` if folding has missed events.
pub fn of_run(log: &Log, cell: String) -> String {
    rough_if(log.is_folding_rough(), cell)
}

/// A figure with `~` if it is an estimate.
pub fn rough_if(is_estimate: bool, cell: String) -> String {
    bounded(cell, is_estimate, is_estimate)
}

/// A sum of times, which a coarse clock only estimates.
pub fn sum(log: &Log, cell: String) -> String {
    rough_if(log.resolution().is_some(), cell)
}

/// The duration of one call. One that took no tick of a coarse clock is only known to be shorter.
pub fn single(log: &Log, timing: Timing, cell: String) -> String {
    match (timing, log.resolution()) {
        (Timing::Coarse, Some(tick)) if cell == text::duration(Nanos(0)) => {
            format!("<{}", text::duration(tick))
        }
        _ => rough_if(timing != Timing::Precise, cell),
    }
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
