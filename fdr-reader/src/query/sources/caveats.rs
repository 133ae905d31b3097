//! Words what a reader of coverage must know. What only bears on times is left out.

use crate::model::{Caveat, CaveatKind, Counted, SourceCoverage};
use crate::open::Contents;
use crate::text::count;

/// A notice with one of these is about records, waits or snapshots.
const NOT_ABOUT_COUNTS: [&str; 5] = ["snapshot", "trigger", "the ring has", "waits", "tail call"];

/// Those of a log's own caveats that bear on its counts.
pub fn of_log(contents: &Contents, all: &[Caveat]) -> Vec<Caveat> {
    let bears = |caveat: &&Caveat| match caveat.kind {
        CaveatKind::Damaged | CaveatKind::Cut | CaveatKind::Live => true,
        CaveatKind::Notice => !NOT_ABOUT_COUNTS.iter().any(|word| caveat.message.contains(word)),
        CaveatKind::Lost | CaveatKind::Window => caveat.message.contains("lower bounds"),
        _ => false,
    };
    let mut caveats: Vec<_> = all.iter().filter(bears).cloned().collect();
    let logs = &contents.index.files.logs;
    let is_cleared =
        |own: &Vec<usize>| own.iter().all(|&log| logs[log].header.cleared_at.get() != 0);
    if contents.index.recordings.logs.iter().any(is_cleared) {
        let message = "the counts were cleared, and tell only of the time since then";
        caveats.push(Caveat::new(CaveatKind::Window, message));
    }
    caveats
}

pub fn of_counters(counted: &Counted) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    if counted.is_lower_bound {
        caveats.push(Caveat::new(
            CaveatKind::Lost,
            "some line counters are missing, so lines are estimates",
        ));
    }
    if counted.has_forked {
        let message = "a process has forked; in the calls that were open then, the lines that clang or rustc \
                       has built may lack the child's count";
        caveats.push(Caveat::new(CaveatKind::Live, message));
    }
    if counted.has_partial_calls {
        let message = "some calls were cut off, as by a kill, an `exec` or a snapshot; \
                       the lines of those functions may be off by one for each such call";
        caveats.push(Caveat::new(CaveatKind::Live, message));
    }
    caveats
}

pub fn of_result(coverage: &SourceCoverage, may_hide_calls: bool) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let mut say = |kind, message: String| caveats.push(Caveat::new(kind, message));
    let without_lines = || coverage.files.iter().filter(|file| file.lines.is_empty());
    let called = || without_lines().flat_map(|file| &file.functions);

    if coverage.lines().is_some() && without_lines().next().is_some() {
        let files = count(without_lines().count() as u64, "file");
        say(
            CaveatKind::Symbols,
            format!("only functions were measured in {files} that had no --lines"),
        );
    }
    if let untraced @ 1.. = called().filter(|function| !function.exact).count() {
        let functions = count(untraced as u64, "function");
        let message = format!(
            "the counts of {functions} are lower bounds, since tracing was off or could not reach them"
        );
        say(CaveatKind::Filtered, format!("{message}; `fdr info` says why"));
    }
    if may_hide_calls {
        let message = "a function that shows no call may have run inlined; build with --lines, or with -O0 -g";
        say(CaveatKind::Symbols, message.into());
    }
    caveats
}
