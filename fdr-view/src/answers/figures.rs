//! The table, the flame graph and a function's figures, for a part of a log.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fdr_reader::view::{self, Part};
use fdr_reader::{
    Edge, FunctionIndex, FunctionProfile, Log, Neighbours, Quantile, SlowCall, Timing, WaitKind,
};
use serde_json::{Value, json};

use super::names::Names;
use super::opened::Opened;
use crate::error::Result;
use crate::query::Query;

/// The stacks in a flame graph. The others are far narrower than a pixel.
const MOST_STACKS: usize = 30_000;
const SLOWEST_CALLS: usize = 10;
/// A histogram's bins for each doubling of the duration.
const BINS: f64 = 4.0;

fn row(log: &Log, row: &FunctionProfile, names: &mut Names) -> Value {
    let function = log.function(row.function);
    let timed = |quantile| row.duration(quantile).map(|time| time.0);
    json!({
        "function": names.number(row.function),
        "calls": row.recorded_calls,
        "counted": function.calls(),
        "isCountExact": function.is_exact(),
        "total": row.total.0,
        "self": row.self_time.0,
        "blocked": log.has_waits().then_some(row.split.of(WaitKind::Blocked).0),
        "mayBeBlockedLonger": !row.split.is_known(),
        "p50": timed(Quantile::P50),
        "p99": timed(Quantile::P99),
        "max": timed(Quantile::Max),
        "hasTail": row.calls_with_tail > 0,
        "hasTailCallee": row.callees_with_tail > 0,
        "lacksShortCalls": row.lacks_short_calls,
        "isPrecise": !function.is_coarse(),
        "remarks": [row.inferred_calls, row.open_calls, row.unwound_calls, row.switched_off_calls],
    })
}

pub fn profile_of(opened: &Opened, part: &Part, names: &mut Names) -> fdr_reader::Result<Value> {
    let profile = &opened.figures(part)?.profile;
    let rows = Value::from_iter(profile.functions.iter().map(|one| row(&opened.log, one, names)));
    Ok(json!({ "total": profile.total.0, "rows": rows }))
}

pub fn profile(opened: &Opened, query: &Query) -> Result<Value> {
    let mut names = Names::default();
    let answer = profile_of(opened, &query.part(&opened.log)?, &mut names)?;
    Ok(names.add_to(&opened.log, answer))
}

pub fn flame_of(log: &Log, part: &Part, names: &mut Names) -> fdr_reader::Result<Value> {
    let tree = view::call_tree(log, part)?;
    let mut totals = Vec::from_iter(tree.nodes.iter().map(|node| Reverse(node.total.0)));
    totals.sort_unstable();
    let too_short = totals.get(MOST_STACKS).map_or(0, |total| total.0);
    let nodes = tree.nodes.iter().filter(|node| node.total.0 > too_short);
    let nodes = nodes.map(|node| {
        json!([
            node.depth,
            names.number(node.function),
            node.total.0,
            node.self_time.0,
            node.calls,
            node.calls_with_tail > 0
        ])
    });
    Ok(
        json!({ "nodes": Value::from_iter(nodes), "notice": tree.caveat().map(|caveat| caveat.message) }),
    )
}

pub fn flame(Opened { log, .. }: &Opened, query: &Query) -> Result<Value> {
    let mut names = Names::default();
    let answer = flame_of(log, &query.part(log)?, &mut names)?;
    Ok(names.add_to(log, answer))
}

pub fn spot(call: &SlowCall, names: &mut Names) -> Value {
    json!({
        "thread": call.thread,
        "function": names.number(call.function),
        "start": call.stamped.start.0,
        "end": call.stamped.end.0,
        "precise": (call.timing == Timing::Precise).then_some(call.duration.0),
        "isLate": call.timing == Timing::Late,
        "task": call.as_async().map(|own| own.id),
        "mayBeShorter": call.includes_tail_call,
        "mayBeLonger": call.is_inferred || call.task.is_none() && !call.ending.is_exact(),
    })
}

/// A function's histogram, callers and callees.
pub fn surroundings(
    durations: Option<&Vec<(u64, u64)>>,
    neighbours: Option<&Neighbours>,
    names: &mut Names,
) -> Value {
    let mut bins = BTreeMap::<u32, u64>::new();
    for &(duration, count) in durations.into_iter().flatten() {
        *bins.entry(((duration.max(1) as f64).log2() * BINS) as u32).or_default() += count;
    }
    let mut edges = |edges: Option<&Vec<Edge>>| {
        let edge = |edge: &Edge| {
            json!([edge.function.map(|function| names.number(function)), edge.calls, edge.total.0])
        };
        Value::from_iter(edges.into_iter().flatten().map(edge))
    };
    json!({
        "bins": Vec::from_iter(bins),
        "callers": edges(neighbours.map(|own| &own.callers)),
        "callees": edges(neighbours.map(|own| &own.callees)),
    })
}

fn slowest_of(log: &Log, part: Part, function: FunctionIndex, names: &mut Names) -> Result<Value> {
    let slowest = view::slowest(log, &Part { function: Some(function), ..part }, SLOWEST_CALLS)?;
    Ok(slowest.iter().map(|call| spot(call, names)).collect())
}

pub fn function(opened: &Opened, query: &Query) -> Result<Value> {
    let (log, mut names) = (&opened.log, Names::default());
    let (part, function) = (query.part(log)?, query.function(log)?);
    let neighbours = view::neighbours(log, &Part { function: Some(function), ..part.clone() })?;
    let mut answer = surroundings(
        opened.figures(&part)?.histograms.get(&function),
        neighbours.first(),
        &mut names,
    );
    answer["slowest"] = slowest_of(log, part, function, &mut names)?;
    names.number(function);
    Ok(names.add_to(log, answer))
}
