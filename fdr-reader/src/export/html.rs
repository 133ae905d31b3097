//! Function coverage as one HTML page, with no script and nothing to fetch.

use std::io::Write;

use crate::error::Result;
use crate::log::Log;
use crate::model::Caveat;
use crate::query::coverage::{Coverage, CoverageTotals};
use crate::text::{html, number, share};

/// Files start unfolded if the page has no more functions than this.
const UNFOLDED_FUNCTIONS: u64 = 5000;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Function coverage</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
.caveat { border-left: 3px solid #d99a00; padding-left: .7rem }
details { border-top: 1px solid #8885; margin-top: .5rem; padding-top: .5rem }
summary { cursor: pointer; font-weight: 600; overflow-wrap: anywhere }
summary span { float: right; font-weight: 400 }
table { width: 100%; margin-top: .4rem; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .1rem .6rem; text-align: right; white-space: nowrap }
tr > :nth-child(2) { width: 100%; text-align: left; white-space: normal; overflow-wrap: anywhere }
td:nth-child(2) { font-family: ui-monospace, monospace; font-size: 13px }
.never { background: #e5393526 }
.not { background: #8882 }
#missed:checked ~ details .ran { display: none }
</style>
<h1>Function coverage</h1>"#;

/// Writes a page with each file's functions, on which those that ran can be hidden.
pub fn coverage_html(log: &Log, coverage: &Coverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let totals = coverage.totals();
    writeln!(out, "{HEAD}\n<p>{totals}.</p>")?;
    for caveat in log.caveats().iter().chain(log.locations().caveats()) {
        writeln!(out, r#"<p class="caveat">{}</p>"#, html(&caveat.message))?;
    }
    writeln!(
        out,
        r#"<input type="checkbox" id="missed"> <label for="missed">Hide what ran</label>"#
    )?;
    let open = if totals.total <= UNFOLDED_FUNCTIONS { " open" } else { "" };
    for file in &coverage.files {
        let path = html(file.path.as_deref().unwrap_or("(unknown source)"));
        let CoverageTotals { covered, total, .. } = file.totals();
        writeln!(
            out,
            "<details{open}><summary>{path}<span>{} of {}, {} \
             <meter value=\"{covered}\" max=\"{total}\"></meter></span></summary>\n\
             <table><tr><th>line<th>function<th>calls<th>status",
            number(covered),
            number(total),
            share(covered, total),
        )?;
        for one in &file.functions {
            let status = one.status().name();
            let name = html(log.function(one.function).name());
            let line = one.line.map_or(String::new(), |line| line.to_string());
            let calls = format!("{}{}", if one.exact { "" } else { "&ge;" }, number(one.calls));
            writeln!(out, r#"<tr class="{status}"><td>{line}<td>{name}<td>{calls}<td>{status}"#)?;
        }
        writeln!(out, "</table></details>")?;
    }
    writeln!(out, "</html>")?;
    Ok(Vec::new())
}
