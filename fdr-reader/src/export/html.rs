//! Coverage as one HTML page, with no script and nothing to fetch.

use std::io::{self, Write};

use crate::error::Result;
use crate::io::read_whole;
use crate::log::Log;
use crate::model::{Caveat, CaveatKind, LineCount, LineTotals, SourceCoverage, SourceFile};
use crate::query::coverage::Coverage;
use crate::text::{html, number, share};

/// Files start unfolded if the page has no more functions and lines than this.
const UNFOLDED_ROWS: u64 = 5000;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Coverage</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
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
#missed:checked ~ details :is(.ran, .blank) { display: none }
.source td { padding: 0 .6rem; font: 13px/1.5 ui-monospace, monospace; vertical-align: top }
.source tr > :nth-child(2) { width: auto; text-align: right; white-space: nowrap }
.source tr > :first-child { opacity: .6 }
.source tr > :last-child { width: 100%; text-align: left; white-space: pre-wrap; overflow-wrap: anywhere; tab-size: 4 }
.source .ran { background: #43a0471f }
.source .part { background: #d99a0030 }
</style>
<h1>Coverage</h1>"#;

/// Writes function coverage as [`sources_html`] does.
pub fn coverage_html(log: &Log, coverage: &Coverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    sources_html(&log.as_sources(coverage), out)
}

/// Writes a page with each file's functions and, if it has lines, its text. What ran can be hidden.
pub fn sources_html(coverage: &SourceCoverage, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    writeln!(out, "{HEAD}")?;
    for sentence in coverage.summary() {
        writeln!(out, "<p>{}.</p>", html(&sentence))?;
    }
    for caveat in &coverage.caveats {
        writeln!(out, r#"<p class="caveat">{}</p>"#, html(&caveat.message))?;
    }
    writeln!(
        out,
        r#"<input type="checkbox" id="missed"> <label for="missed">Hide what ran</label>"#
    )?;
    let rows = coverage.functions().total + coverage.lines().map_or(0, |lines| lines.total);
    let open = if rows <= UNFOLDED_ROWS { " open" } else { "" };
    let mut caveats = Vec::new();
    for file in &coverage.files {
        write!(out, "<details{open}>")?;
        write_heading(file, out)?;
        write_functions(file, out)?;
        if !file.lines.is_empty() {
            let text = text_of(file).unwrap_or_else(|caveat| {
                caveats.push(caveat);
                String::new()
            });
            write_source(file, &text, out)?;
        }
        writeln!(out, "</details>")?;
    }
    writeln!(out, "</html>")?;
    Ok(caveats)
}

fn write_heading(file: &SourceFile, out: &mut dyn Write) -> io::Result<()> {
    let path = html(file.path.as_deref().unwrap_or("(unknown source)"));
    let (covered, total, mark, noun) = match (LineTotals::of(&file.lines), file.totals()) {
        (LineTotals { total: 0, .. }, functions) => {
            (functions.covered, functions.total, "", "functions")
        }
        (lines, _) => (lines.covered, lines.total, if lines.exact { "" } else { "~" }, "lines"),
    };
    let figures =
        format!("{mark}{} of {} {noun}, {}", number(covered), number(total), share(covered, total));
    writeln!(
        out,
        r#"<summary>{path}<span>{figures} <meter value="{covered}" max="{total}"></meter></span></summary>"#
    )
}

fn write_functions(file: &SourceFile, out: &mut dyn Write) -> io::Result<()> {
    let mark = if file.lines.is_empty() { "&ge;" } else { "~" };
    writeln!(out, "<table><tr><th>line<th>function<th>calls<th>status")?;
    for function in &file.functions {
        let status = function.status().name();
        let note = if function.may_have_run_inlined { ", unless inlined" } else { "" };
        let name = html(&function.name);
        let line = function.line.map_or(String::new(), |line| line.to_string());
        let calls = format!("{}{}", if function.exact { "" } else { mark }, number(function.calls));
        writeln!(out, r#"<tr class="{status}"><td>{line}<td>{name}<td>{calls}<td>{status}{note}"#)?;
    }
    writeln!(out, "</table>")
}

/// The file's text, unless that is gone or is no longer what was built.
fn text_of(file: &SourceFile) -> Result<String, Caveat> {
    let path = file.path.as_deref().unwrap_or_default();
    let lacking = |why: String| {
        Caveat::new(CaveatKind::Symbols, format!("the page lacks the text of {path}: {why}"))
    };
    let bytes = read_whole(path.as_ref()).map_err(|error| lacking(error.to_string()))?;
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
    if file.lines.last().is_some_and(|last| last.line as usize > text.lines().count()) {
        return Err(lacking("it has changed since the build".into()));
    }
    Ok(text)
}

fn write_source(file: &SourceFile, text: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, r#"<table class="source"><tr><th>line<th>count<th>branches<th>"#)?;
    let mut counts = file.lines.iter().peekable();
    for (line, code) in (1..).zip(text.lines()) {
        match counts.next_if(|count| count.line <= line) {
            Some(count) => write_counts(file, count, out)?,
            None => write!(out, r#"<tr class="blank"><td>{line}<td><td>"#)?,
        }
        let between_tabs: Vec<_> = code.split('\t').map(html).collect();
        writeln!(out, "<td>{}</tr>", between_tabs.join("\t"))?;
    }
    for count in counts {
        write_counts(file, count, out)?;
        writeln!(out, "<td></tr>")?;
    }
    writeln!(out, "</table>")
}

/// Starts the row of a line that has code.
fn write_counts(file: &SourceFile, count: &LineCount, out: &mut dyn Write) -> io::Result<()> {
    let LineTotals { covered, total, .. } = LineTotals::of(file.branches_on(count.line));
    let class = match count.count {
        0 => "never",
        _ if covered < total => "part",
        _ => "ran",
    };
    let mark = if count.exact { "" } else { "~" };
    let branches = if total == 0 { String::new() } else { format!("{mark}{covered} of {total}") };
    write!(
        out,
        r#"<tr class="{class}"><td>{}<td>{mark}{}<td>{branches}"#,
        count.line,
        number(count.count)
    )
}
