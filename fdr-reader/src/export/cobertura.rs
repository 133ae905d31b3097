//! Coverage as Cobertura's XML, which CI services read.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use crate::error::Result;
use crate::model::{Caveat, CaveatKind, LineCount, LineTotals, SourceCoverage, SourceFile, Status};
use crate::text::html;

/// A file as the format has it.
struct Class<'a> {
    /// From the root.
    path: &'a Path,
    file: &'a SourceFile,
    lines: Vec<LineCount>,
}

/// Writes a package for each directory and a class for each file, with paths from `root` where they lie under it.
///
/// In a file of which only functions were measured, each counts for its first line.
pub fn cobertura(
    coverage: &SourceCoverage,
    root: &Path,
    out: &mut dyn Write,
) -> Result<Vec<Caveat>> {
    let mut packages = BTreeMap::<&Path, Vec<Class<'_>>>::new();
    let mut caveats = Vec::new();
    for file in &coverage.files {
        let Some(path) = file.path.as_deref().map(Path::new) else {
            caveats.push(Caveat::new(
                CaveatKind::Symbols,
                "Cobertura leaves out the functions with no line",
            ));
            continue;
        };
        let path = path.strip_prefix(root).unwrap_or(path);
        let class = Class { path, file, lines: lines(file) };
        packages.entry(path.parent().unwrap_or(path)).or_default().push(class);
    }

    let (lines, branches) = totals(packages.values().flatten());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    if coverage.lines().is_none() {
        writeln!(
            out,
            "<!-- Only functions were measured. Each line below is the first of one. -->"
        )?;
    }
    write!(out, r#"<coverage {} version="fdr" timestamp="{now}""#, rates((lines, branches)))?;
    write!(out, r#" lines-covered="{}" lines-valid="{}""#, lines.covered, lines.total)?;
    writeln!(
        out,
        r#" branches-covered="{}" branches-valid="{}">"#,
        branches.covered, branches.total
    )?;
    writeln!(
        out,
        "<sources><source>{}</source></sources>\n<packages>",
        html(&root.to_string_lossy())
    )?;
    for (directory, classes) in &packages {
        writeln!(
            out,
            r#"<package name="{}" {}><classes>"#,
            dotted(directory),
            rates(totals(classes))
        )?;
        for class in classes {
            write_class(class, out)?;
        }
        writeln!(out, "</classes></package>")?;
    }
    writeln!(out, "</packages>\n</coverage>")?;
    Ok(caveats)
}

fn lines(file: &SourceFile) -> Vec<LineCount> {
    if file.lines.is_empty() { file.first_lines() } else { file.lines.clone() }
}

fn totals<'a>(
    classes: impl IntoIterator<Item = &'a Class<'a>> + Clone,
) -> (LineTotals, LineTotals) {
    let lines = classes.clone().into_iter().flat_map(|class| &class.lines);
    let branches = classes.into_iter().flat_map(|class| &class.file.branches);
    (LineTotals::of(lines), LineTotals::of(branches))
}

fn rates((lines, branches): (LineTotals, LineTotals)) -> String {
    // Where there is nothing to cover, the format's readers expect a rate of 1.
    let rate = |totals: LineTotals| if totals.total == 0 { 1.0 } else { totals.percent() / 100.0 };
    format!(r#"line-rate="{}" branch-rate="{}" complexity="0""#, rate(lines), rate(branches))
}

fn dotted(path: &Path) -> String {
    html(path.to_string_lossy().trim_start_matches('/')).replace('/', ".")
}

fn write_class(class: &Class<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (name, path) = (dotted(class.path), html(&class.path.to_string_lossy()));
    writeln!(out, r#"<class name="{name}" filename="{path}" {}>"#, rates(totals([class])))?;
    writeln!(out, "<methods>")?;
    for function in
        class.file.functions.iter().filter(|function| function.status() != Status::NotTraced)
    {
        let Some(line) = function.line else { continue };
        let (name, calls) = (html(&function.name), function.calls);
        let rate = calls.min(1);
        write!(
            out,
            r#"<method name="{name}" signature="" line-rate="{rate}" branch-rate="{rate}" complexity="0">"#
        )?;
        writeln!(
            out,
            r#"<lines><line number="{line}" hits="{calls}" branch="false"/></lines></method>"#
        )?;
    }
    writeln!(out, "</methods>\n<lines>")?;
    for &LineCount { line, count, .. } in &class.lines {
        write!(out, r#"<line number="{line}" hits="{count}" "#)?;
        match LineTotals::of(class.file.branches_on(line)) {
            LineTotals { total: 0, .. } => writeln!(out, r#"branch="false"/>"#)?,
            LineTotals { covered, total, .. } => {
                let percent = 100 * covered / total;
                writeln!(
                    out,
                    r#"branch="true" condition-coverage="{percent}% ({covered}/{total})"/>"#
                )?;
            }
        }
    }
    writeln!(out, "</lines>\n</class>")
}
