//! The report with a row for each distinct stack.

use std::io::Write;

use fdr_reader::text::{number, share};
use fdr_reader::{Caveat, Log, Node, Result};
use serde_json::json;

use super::summary::summary;
use crate::ui::{self, Format, table, waits};

const COLUMNS: &str = "id,parent,depth,name,label,recorded_calls,inferred_calls,total_ns,self_ns,\
    blocked_ns,preempted_ns";

pub fn print(
    log: &Log,
    format: Format,
    top: usize,
    depth: Option<usize>,
    out: &mut dyn Write,
) -> Result<Vec<Caveat>> {
    let tree = log.widest_call_tree()?;
    let caveats = Vec::from_iter(tree.caveat());
    let mut shown: Vec<(usize, &Node)> = tree.nodes.iter().enumerate().collect();
    shown.retain(|(_, node)| depth.is_none_or(|levels| node.depth < levels));
    let all = shown.len();
    // A caller's total is never below its callee's and it comes first, so the heaviest form a tree.
    shown.sort_by_key(|(_, node)| std::cmp::Reverse(node.total));
    shown.truncate(top);
    shown.sort_by_key(|(id, _)| *id);

    let rows = shown.iter().map(|(id, node)| {
        let position = json!({ "id": id, "parent": node.parent, "depth": node.depth });
        let figures = json!({
            "recorded_calls": node.calls,
            "inferred_calls": node.inferred_calls,
            "total_ns": node.total.0,
            "self_ns": node.self_time.0,
        });
        let figures = ui::joined(figures, waits::fields(log, Some(node.split)));
        ui::joined(ui::joined(position, ui::function_fields(log, node.function)), figures)
    });
    match format {
        Format::Csv => table::csv(out, COLUMNS, rows)?,
        Format::Json => table::json(out, &summary(log, &caveats), "nodes", rows)?,
        Format::Table if all == 0 => writeln!(out, "No calls: {}.", ui::why_empty(log))?,
        Format::Table => {
            let whole = tree.total().0;
            let rows = shown.iter().map(|(_, node)| {
                let remark = if node.inferred_calls > 0 { " [inferred]" } else { "" };
                let name =
                    format!("{}{}{remark}", ui::indent(node.depth), log.label(node.function));
                let total = waits::weighed(log, node.total, node.split);
                let own = waits::weighed(log, node.self_time, node.split);
                let [blocked, preempted] = waits::cells(log, Some(node.split));
                let figures = [
                    number(node.calls),
                    total,
                    share(node.total.0, whole),
                    own,
                    blocked,
                    preempted,
                ];
                let [calls, total, share, own, blocked, preempted] =
                    figures.map(|cell| ui::of_run(log, cell));
                [calls, total, share, own, blocked, preempted, name]
            });
            table::aligned(
                out,
                ["calls", "total", "total%", "self", "blocked", "preempted", "function"],
                rows,
            )?;
            ui::rest(out, all, top)?;
        }
    }
    Ok(caveats)
}
