//! What version 2 of genhtml checks: a function has run just if one of its lines has, a line just if one of its
//! branches has, and every line is in its file.

use std::collections::BTreeMap;

use crate::io;
use crate::model::{LineCount, SourceFile};

/// The lines of the functions that start on one line, which genhtml takes for one.
pub struct Extent {
    pub last_line: u32,
    /// They never ran, and their first line did.
    pub is_lambda: bool,
}

/// By first line.
pub type Extents = BTreeMap<u32, Extent>;

/// Takes out the lines and the branches that would fail.
pub fn leave_out_the_rest(file: &mut SourceFile) {
    if let Some(text) = file.path.as_deref().and_then(|path| io::read_whole(path.as_ref()).ok()) {
        let last = text.split_inclusive(|&byte| byte == b'\n').count();
        file.lines.retain(|line| line.line as usize <= last);
    }
    let agrees = |branch: &&LineCount| {
        let was_taken = file.branches_on(branch.line).iter().any(|branch| branch.count > 0);
        let at = file.lines.binary_search_by_key(&branch.line, |line| line.line);
        at.is_ok_and(|at| was_taken == (file.lines[at].count > 0))
    };
    file.branches = file.branches.iter().filter(agrees).copied().collect();
}

pub fn extents(file: &SourceFile) -> Extents {
    let mut groups = BTreeMap::<u32, (u32, bool)>::new();
    for function in &file.functions {
        if let Some(line) = function.line {
            let (last_line, has_run) = groups.entry(line).or_insert((line, false));
            *last_line = function.last_line.max(*last_line);
            *has_run |= function.calls > 0;
        }
    }
    let ran: Vec<u32> =
        file.lines.iter().filter(|line| line.count > 0).map(|line| line.line).collect();
    let next_that_ran = |from: u32| ran.get(ran.partition_point(|&line| line < from)).copied();
    let extent = |(first, (last, has_run)): (u32, (u32, bool))| {
        let last_line = if has_run {
            last.max(next_that_ran(first).unwrap_or(last))
        } else {
            next_that_ran(first + 1).map_or(last, |next| last.min(next - 1))
        };
        (first, Extent { last_line, is_lambda: !has_run && next_that_ran(first) == Some(first) })
    };
    groups.into_iter().map(extent).collect()
}
