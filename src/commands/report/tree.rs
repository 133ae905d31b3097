//! The report with a row for each distinct stack.

use std::collections::HashSet;
use std::io::Write;

use fdr_reader::text::share;
use fdr_reader::{Caveat, Log, Node, Result};
use serde_json::json;

use super::summary::summary;
use crate::ui::{self, Format, names, table, waits};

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
    let span = log.widest_span();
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
        "calls_with_tail": node.calls_with_tail,
        "may_hide": names::hidden_field(log, node.function, span.clone()),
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
            let with_tail = tree.nodes.iter().filter(|node| node.calls_with_tail > 0);
            let lenders: HashSet<_> = with_tail.filter_map(|node| node.parent).collect();
            let rows = shown.iter().map(|(id, node)| {
                let has_tail = node.calls_with_tail > 0;
                let mut remarks =
                    String::from(if node.inferred_calls > 0 { " [inferred]" } else { "" });
                if has_tail {
                    remarks += " [with a tail call]";
                }
                remarks += &names::hiding_mark(log, node.function, span.clone());
                let total =
                    ui::bounded(waits::weighed(log, node.total, node.split), has_tail, false);
                let own = ui::bounded(
                    waits::weighed(log, node.self_time, node.split),
                    has_tail,
                    lenders.contains(id),
                );
                let [blocked, preempted] = waits::cells(log, Some(node.split));
                let figures = [
                    ui::calls(node.calls, !log.is_folding_thinned()),
                    total,
                    ui::bounded(ui::sum(log, share(node.total.0, whole)), has_tail, false),
                    own,
                    blocked,
                    preempted,
                ];
                let [calls, total, share, own, blocked, preempted] =
                    figures.map(|cell| ui::of_run(log, cell));
                let name =
                    table::Name { margin: ui::indent(node.depth), function: Some(node.function) };
                ([calls, total, share, own, blocked, preempted, remarks], name)
            });
            table::named(
                out,
                log,
                ["calls", "total", "total%", "self", "blocked", "preempted", "function"],
                rows,
            )?;
            ui::rest(out, all, top)?;
        }
    }
    Ok(caveats)
}
