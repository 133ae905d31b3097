//! The report of who calls some functions, and what they call.

use std::io::Write;

use fdr_reader::text::{duration, number, share};
use fdr_reader::{Caveat, Edge, Log, Neighbours, Result};
use serde_json::{Value, json};

use super::summary::summary;
use crate::ui::{self, Format, names, table};

const COLUMNS: &str = "function,relation,name,label,recorded_calls,total_ns";

pub fn print(log: &Log, format: Format, top: usize, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let all = log.neighbours()?;
    let fields = |edge: &Edge| {
        let unnamed = || json!({ "name": null, "label": null });
        let name = edge.function.map_or_else(unnamed, |other| ui::function_fields(log, other));
        ui::joined(name, json!({ "recorded_calls": edge.calls, "total_ns": edge.total.0 }))
    };
    let listed = |edges: &[Edge]| edges.iter().take(top).map(fields).collect::<Vec<Value>>();
    match format {
        Format::Csv => {
            writeln!(out, "{COLUMNS}")?;
            for one in &all {
                for (relation, edges) in sides(one) {
                    let head = json!({ "function": log.label(one.function), "relation": relation });
                    for edge in listed(edges) {
                        table::csv_row(out, COLUMNS, &ui::joined(head.clone(), edge))?;
                    }
                }
            }
        }
        Format::Json => {
            let rows = all.iter().map(|one| {
                let figures = json!({
                    "total_ns": one.total.0,
                    "self_ns": one.self_time.0,
                    "callers": listed(&one.callers),
                    "callees": listed(&one.callees),
                });
                ui::joined(ui::function_fields(log, one.function), figures)
            });
            table::json(out, &summary(log, &[]), "functions", rows)?;
        }
        Format::Table if all.is_empty() => writeln!(out, "No calls: {}.", ui::why_empty(log))?,
        Format::Table => {
            for one in &all {
                print_one(log, one, top, out)?;
            }
        }
    }
    Ok(Vec::new())
}

fn sides(one: &Neighbours) -> [(&'static str, &[Edge]); 2] {
    [("caller", &one.callers), ("callee", &one.callees)]
}

fn print_one(log: &Log, one: &Neighbours, top: usize, out: &mut dyn Write) -> std::io::Result<()> {
    let name = names::short(log, one.function);
    let name = fdr_reader::text::printable(&name);
    let [total, own] = [one.total, one.self_time].map(|time| ui::sum(log, duration(time)));
    writeln!(out, "{name}: {total} in all, {own} self\n")?;
    for (relation, edges) in sides(one).into_iter().filter(|(_, edges)| !edges.is_empty()) {
        let rows = edges.iter().take(top).map(|edge| {
            let note = if edge.function.is_none() { "(no traced caller)" } else { "" };
            let cells = [
                number(edge.calls),
                ui::sum(log, duration(edge.total)),
                ui::sum(log, share(edge.total.0, one.total.0)),
                note.into(),
            ];

            (cells, table::Name { function: edge.function, ..table::Name::default() })
        });
        table::named(out, log, ["calls", "total", "share", relation], rows)?;
        ui::rest(out, edges.len(), top)?;
        writeln!(out)?;
    }
    Ok(())
}
