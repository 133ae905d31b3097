//! `fdr info --off`: the functions that are off.

use std::io::{self, Write};

use fdr_reader::text::time;
use fdr_reader::{Log, OffFunction};
use serde_json::json;

use crate::ui::{self, Format, table};

fn cause(one: &OffFunction) -> Option<&'static str> {
    one.switch.map(|(cause, _)| cause.name())
}

pub fn print(log: &Log, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let off: Vec<_> =
        log.recordings().iter().flat_map(|recording| log.off_functions(recording)).collect();
    let fields = off.iter().map(|one| {
        let figures = json!({
            "cause": cause(one),
            "since_ns": one.switch.map(|(_, since)| since.0),
            "calls": log.function(one.function).calls(),
        });
        ui::joined(ui::function_fields(log, one.function), figures)
    });
    match format {
        Format::Csv => table::csv(out, "name,label,cause,since_ns,calls", fields),
        Format::Json => table::json(out, &ui::summary(log, &[]), "off", fields),
        Format::Table if off.is_empty() => writeln!(out, "No function is off."),
        Format::Table => {
            let rows = off.iter().map(|one| {
                let since = one.switch.map_or("-".into(), |(_, since)| time(since));
                let calls = ui::calls(log.function(one.function).calls(), false);
                (
                    [cause(one).unwrap_or("-").into(), since, calls, String::new()],
                    one.function.into(),
                )
            });
            table::named(out, log, ["by", "since", "calls", "function"], rows)
        }
    }
}
