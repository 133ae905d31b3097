//! The fields of coverage in JSON and CSV.

use fdr_reader::{
    CoverageTotals, LineCount, LineTotals, Log, SourceCoverage, SourceFile, SourceFunction,
};
use serde_json::{Value, json};

use crate::ui;

/// All but the functions.
pub fn head(log: &Log, coverage: &SourceCoverage) -> Value {
    let sums = sums(coverage.functions(), coverage.lines(), coverage.branches());
    let caveats: Vec<_> = coverage.caveats.iter().map(|caveat| &caveat.message).collect();
    let files: Vec<_> = coverage.files.iter().map(file).collect();
    ui::joined(
        ui::joined(sums, ui::summary(log, &[])),
        json!({ "caveats": caveats, "files": files }),
    )
}

fn sums(
    functions: CoverageTotals,
    lines: Option<LineTotals>,
    branches: Option<LineTotals>,
) -> Value {
    let totals = |LineTotals { covered, total, exact, .. }| json!({ "covered": covered, "total": total, "exact": exact });
    json!({
        "covered": functions.covered,
        "total": functions.total,
        "not_traced": functions.not_traced,
        "lines": lines.map(totals),
        "branches": branches.map(totals),
    })
}

fn file(file: &SourceFile) -> Value {
    let totals = |counts| (!file.lines.is_empty()).then(|| LineTotals::of(counts));
    let count = |&LineCount { line, count, exact, .. }| json!({ "line": line, "count": count, "exact": exact });
    let counts = json!({
        "line_counts": file.lines.iter().map(count).collect::<Vec<_>>(),
        "branch_counts": file.branches.iter().map(count).collect::<Vec<_>>(),
    });
    let sums = sums(file.totals(), totals(&file.lines), totals(&file.branches));
    ui::joined(ui::joined(json!({ "file": file.path.as_deref() }), sums), counts)
}

pub fn function((file, function): &(&SourceFile, &SourceFunction)) -> Value {
    json!({
        "name": function.name,
        "calls": function.calls,
        "exact": function.exact,
        "status": function.status().name().replace(' ', "_"),
        "file": file.path.as_deref(),
        "line": function.line,
        "may_have_run_inlined": function.may_have_run_inlined,
    })
}
