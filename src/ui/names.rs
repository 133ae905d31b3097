//! Function names as tables show them: short enough for the terminal, unless the user wants them whole.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_core::names::plain_path;
use fdr_reader::{FunctionIndex, Log, Nanos};
use serde_json::Value;

/// The width of a line that goes to no terminal.
const DEFAULT_COLUMNS: usize = 160;

/// The room for a name inside a sentence.
const IN_SENTENCE: usize = 48;

/// How many functions the mark for missing frames names.
const NAMED_CALLEES: usize = 2;

/// Set before anything is printed, on the thread that prints.
static ARE_FULL: AtomicBool = AtomicBool::new(false);

pub fn show_in_full() {
    ARE_FULL.store(true, Relaxed);
}

pub fn are_full() -> bool {
    ARE_FULL.load(Relaxed)
}

/// The width that lines should keep to.
pub fn columns() -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured =
        || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into());
    asked.or_else(measured).filter(|&columns| columns > 0).unwrap_or(DEFAULT_COLUMNS)
}

/// A function's name within `room` characters, if it can be told from the others in so few.
pub fn within(log: &Log, function: FunctionIndex, room: usize) -> Cow<'_, str> {
    if are_full() { log.label(function).into() } else { log.short_label(function, room) }
}

/// A function's name for a sentence.
pub fn short(log: &Log, function: FunctionIndex) -> Cow<'_, str> {
    within(log, function, IN_SENTENCE)
}

/// Names that are of no one log. A long one becomes its plain path, with a number if another's is the same.
pub fn shortened<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    const READABLE: usize = 60;
    let names: Vec<_> = names.into_iter().collect();
    let mut by_path = HashMap::<_, BTreeSet<_>>::new();
    for &name in &names {
        by_path.entry(plain_path(name)).or_default().insert(name);
    }
    let shorten = |name: &'a str| {
        let path = plain_path(name);
        match &by_path[&path] {
            _ if are_full() || name.len() <= READABLE => name.to_owned(),
            alone if alone.len() == 1 => path.into_owned(),
            namesakes => format!("{path} #{}", namesakes.range(..=name).count()),
        }
    };
    names.iter().copied().map(shorten).collect()
}

/// The mark on a call under which the frames of these functions may be missing, or nothing.
pub fn hiding_mark(log: &Log, caller: FunctionIndex, during: RangeInclusive<Nanos>) -> String {
    let callees = log.off_callees(caller, during);
    let named: Vec<_> =
        callees.iter().take(NAMED_CALLEES).map(|&callee| within(log, callee, 0)).collect();
    match callees.len().checked_sub(NAMED_CALLEES) {
        _ if callees.is_empty() => String::new(),
        None | Some(0) => format!(" [may hide {}]", named.join(", ")),
        Some(more) => format!(" [may hide {} and {more} more]", named.join(", ")),
    }
}

/// All of those functions, for JSON.
pub fn hidden_field(log: &Log, caller: FunctionIndex, during: RangeInclusive<Nanos>) -> Value {
    log.off_callees(caller, during).into_iter().map(|callee| log.label(callee)).collect()
}

/// As in `fdatasync under beforeSleep > flushAppendOnlyFile`.
pub fn place(log: &Log, stack: &[FunctionIndex]) -> Option<String> {
    /// The callers that are named.
    const NAMED_CALLERS: usize = 4;
    let (&innermost, callers) = stack.split_last()?;
    let hidden = callers.len().saturating_sub(NAMED_CALLERS);
    let mut names: Vec<_> =
        callers[hidden..].iter().map(|&caller| within(log, caller, 0)).collect();
    if hidden > 0 {
        names.insert(0, "...".into());
    }
    let under =
        if names.is_empty() { String::new() } else { format!(" under {}", names.join(" > ")) };
    Some(format!("{}{under}", short(log, innermost)))
}
