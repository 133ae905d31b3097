//! Rows as aligned text, CSV or JSON. Whatever a row holds stays text.

use std::io::{self, Write};

use fdr_reader::{FunctionIndex, Log, text};
use serde_json::Value;

use super::names;

/// Writes columns that are aligned to the right, and a last one that runs free.
pub fn aligned<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths = widths(headings, &rows);
    for row in [headings.map(String::from)].iter().chain(&rows) {
        let Some((last, cells)) = row.split_last() else { break };
        for (cell, width) in cells.iter().zip(widths).filter(|(_, width)| *width > 0) {
            write!(out, "{:>width$}  ", text::printable(cell))?;
        }
        writeln!(out, "{}", text::printable(last))?;
    }
    Ok(())
}

/// A column with nothing in it is left out, and has the width 0.
fn widths<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> [usize; N] {
    std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(1);
        if widest == 0 { 0 } else { widest.max(headings[column].len()) }
    })
}

/// What starts a row's last cell: a margin, and a function's name.
#[derive(Default)]
pub struct Name {
    pub margin: String,
    pub function: Option<FunctionIndex>,
}

impl From<FunctionIndex> for Name {
    fn from(function: FunctionIndex) -> Name {
        Name { margin: String::new(), function: Some(function) }
    }
}

/// Like [`aligned`], with a name at the start of each last cell that is as short as the line needs it.
pub fn named<const N: usize>(
    out: &mut dyn Write,
    log: &Log,
    headings: [&str; N],
    rows: impl IntoIterator<Item = ([String; N], Name)>,
) -> io::Result<()> {
    let (mut rows, own_names): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let widths = widths(headings, &rows).into_iter().take(N - 1).filter(|&width| width > 0);
    let room = names::columns().saturating_sub(widths.map(|width| width + 2).sum());
    for (row, Name { margin, function }) in rows.iter_mut().zip(own_names) {
        let room = room.saturating_sub(margin.len() + row[N - 1].chars().count());
        let name = function.map(|function| names::within(log, function, room)).unwrap_or_default();
        row[N - 1] = format!("{margin}{name}{}", row[N - 1]);
    }
    aligned(out, headings, rows)
}

/// Writes the fields called `columns`, which are separated by commas, of each row.
pub fn csv(
    out: &mut dyn Write,
    columns: &str,
    rows: impl IntoIterator<Item = Value>,
) -> io::Result<()> {
    writeln!(out, "{columns}")?;
    for row in rows {
        csv_row(out, columns, &row)?;
    }
    Ok(())
}

/// Writes one more row of what [`csv`] began.
pub fn csv_row(out: &mut dyn Write, columns: &str, row: &Value) -> io::Result<()> {
    let cells = columns.split(',').map(|column| match &row[column] {
        Value::Null => String::new(),
        Value::String(string) => text::csv(string),
        plain @ (Value::Number(_) | Value::Bool(_)) => plain.to_string(),
        nested => text::csv(&nested.to_string()),
    });
    writeln!(out, "{}", cells.collect::<Vec<_>>().join(","))
}

/// Writes the object `head` with one more field, `key`: an array of the rows, one to a line.
pub fn json(
    out: &mut dyn Write,
    head: &Value,
    key: &str,
    rows: impl IntoIterator<Item = Value>,
) -> io::Result<()> {
    let mut array = JsonRows::begin(out, head, key)?;
    for row in rows {
        array.next_row()?.write_all(inert(&row).as_bytes())?;
    }
    array.finish()
}

/// What [`json()`] writes, for a caller that writes each row itself.
pub struct JsonRows<'a> {
    out: &'a mut dyn Write,
    separator: &'static str,
}

impl<'a> JsonRows<'a> {
    pub fn begin(out: &'a mut dyn Write, head: &Value, key: &str) -> io::Result<Self> {
        writeln!(out, "{{")?;
        if let Value::Object(fields) = head {
            for (name, value) in fields {
                writeln!(out, "  \"{name}\": {},", inert(value))?;
            }
        }
        write!(out, "  \"{key}\": [")?;
        Ok(JsonRows { out, separator: "" })
    }

    /// Starts a line, and gives where to write its row.
    pub fn next_row(&mut self) -> io::Result<&mut dyn Write> {
        write!(self.out, "{}\n    ", self.separator)?;
        self.separator = ",";
        Ok(self.out)
    }

    pub fn finish(self) -> io::Result<()> {
        writeln!(self.out, "\n  ]\n}}")
    }
}

/// Writes on one line the object `head` with one more field, `key`: an array of the items.
///
/// Only one item is in memory at a time, since a [`Value`] takes kilobytes for each frame of a stack.
pub fn json_row(
    out: &mut dyn Write,
    head: &Value,
    key: &str,
    items: impl IntoIterator<Item = Value>,
) -> io::Result<()> {
    write!(out, "{{")?;
    if let Value::Object(fields) = head {
        for (name, value) in fields {
            write!(out, "\"{name}\":{},", inert(value))?;
        }
    }
    write!(out, "\"{key}\":[")?;
    for (index, item) in items.into_iter().enumerate() {
        write!(out, "{}{}", if index == 0 { "" } else { "," }, inert(&item))?;
    }
    write!(out, "]}}")
}

/// JSON that does nothing in a terminal or inside a `<script>`.
fn inert(value: &Value) -> String {
    let json = value.to_string().replace("</", "<\\/").replace("<!", "\\u003c!");
    if text::printable(&json).len() == json.len() {
        return json;
    }
    let escape = |c: char| match c.to_string() {
        plain if text::printable(&plain) == plain => plain,
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    json.chars().map(escape).collect()
}
