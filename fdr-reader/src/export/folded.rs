//! Folded stacks, the input of most flame graph tools.

use std::collections::BTreeMap;
use std::io::Write;

use crate::error::Result;
use crate::log::Log;
use crate::model::Caveat;
use crate::query::tree::CallTree;
use crate::text;

/// Writes a line `root;child;leaf SELF_NANOSECONDS` for each distinct stack.
///
/// A `;` in a name becomes `:`. The numbers add up to the time in outermost calls.
pub fn folded(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let tree = log.widest_call_tree()?;
    write_stacks(log, &tree, 0, out)?;
    Ok(Vec::from_iter(tree.caveat().into_iter().chain(tree.tail_caveat())))
}

/// Writes the stacks. One whose total is under `least` goes into its caller's self time.
pub(super) fn write_stacks(
    log: &Log,
    tree: &CallTree,
    least: u64,
    out: &mut dyn Write,
) -> Result<()> {
    let mut own: Vec<u64> = tree.nodes.iter().map(|node| node.self_time.0).collect();
    for node in &tree.nodes {
        if node.total.0 < least
            && let Some(parent) = node.parent
        {
            own[parent] = own[parent].saturating_add(node.total.0);
        }
    }
    let mut names = BTreeMap::new();
    let mut line = String::new();
    // The length of `line` at each depth.
    let mut ends = vec![0];
    for (node, own) in tree.nodes.iter().zip(own) {
        if node.total.0 < least && node.depth > 0 {
            continue;
        }
        ends.truncate(node.depth + 1);
        line.truncate(ends[node.depth]);
        if node.depth > 0 {
            line.push(';');
        }
        let name = names.entry(node.function).or_insert_with(|| frame(log.label(node.function)));
        line.push_str(name);
        ends.push(line.len());
        writeln!(out, "{line} {own}")?;
    }
    Ok(())
}

/// A name that no reader takes for a separator, a second count, a comment or an annotation.
fn frame(name: &str) -> String {
    let name = text::printable(name.trim()).replace(';', ":").replace("_[", "_ [");
    match name.rsplit_once(' ') {
        Some((front, last)) if last.parse::<f64>().is_ok() => format!("{front}_{last}"),
        _ if name.is_empty() || name == "#" || name.starts_with("# ") => format!("_{name}"),
        _ => name,
    }
}
