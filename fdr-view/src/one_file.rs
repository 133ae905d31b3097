//! Writes the page and a log's data as one file.

use std::collections::BTreeSet;
use std::io::Write;

use fdr_reader::text::{duration, number, printable};
use fdr_reader::view::{self, Part, Rows};
use fdr_reader::{Log, Nanos, Result};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use crate::answers::names::Names;
use crate::answers::{self, Explain, Opened, figures, timeline};
use crate::assets;

/// Past this many bars and events, the shortest calls are merged.
const MOST_BARS: usize = 250_000;
/// How much finer each try is than the one before.
const STEP: u64 = 3;

const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";

/// What cannot stand as it is in a URL inside a script element.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'?').add(b'<');

fn draw(Opened { log, zoom, .. }: &Opened, resolution: u64, has_values: bool) -> Result<Vec<Rows>> {
    let lanes = log
        .threads()
        .iter()
        .map(|thread| zoom.draw(log, thread, &(0..=u64::MAX), resolution, has_values));
    lanes.collect()
}

/// The finest at which the log fits.
fn resolution(opened: &Opened) -> Result<u64> {
    if opened.log.events() <= 2 * MOST_BARS as u64 {
        return Ok(0);
    }
    let mut resolution = opened.zoom.times.as_ref().map_or(0, |times| times.end() - times.start());
    while resolution > 0
        && draw(opened, resolution / STEP, false)?.iter().map(Rows::size).sum::<usize>()
            <= MOST_BARS
    {
        resolution /= STEP;
    }
    Ok(resolution)
}

/// With a sentence for the user, if calls are merged.
fn data(opened: &Opened, explain: Explain) -> Result<(Value, Option<String>)> {
    let (log, all, mut names) = (&opened.log, Part::default(), Names::default());
    let resolution = resolution(opened)?;
    let notice = (resolution > 0).then(|| {
        format!(
            "the file holds about {} calls, so those under {} are merged on its timeline, and count as their callers' time in \
             the figures of a range or of some threads; --from, --until and --thread leave more room",
            number(MOST_BARS as u64),
            duration(Nanos(resolution))
        )
    });
    let (mut lanes, mut functions) = (Vec::new(), BTreeSet::new());
    for (thread, rows) in log.threads().iter().zip(draw(opened, resolution, true)?) {
        let mut lane = timeline::lane(log, thread, &(0..=u64::MAX), &rows, &mut names);
        lane["values"] = rows
            .values
            .iter()
            .map(|(depth, start, text)| json!([depth, start, printable(text)]))
            .collect();
        lanes.push(lane);
        functions.extend(rows.bars.iter().flatten().map(|bar| bar.function));
    }
    let histograms = &opened.figures(&all)?.histograms;
    let mut surroundings = serde_json::Map::new();
    for own in view::neighbours(log, &all)? {
        functions.insert(own.function);
        let answer = figures::surroundings(histograms.get(&own.function), Some(&own), &mut names);
        surroundings.insert(own.function.get().to_string(), answer);
    }
    let places = functions
        .into_iter()
        .filter_map(|function| Some((function.get().to_string(), answers::place(log, function)?)));
    let opening = answers::opening_call(log)?;
    let mut data = json!({
        "overview": answers::overview(opened)?,
        "why": opening.as_ref().map(|call| explain(log, call)).transpose()?,
        "root": opening.and_then(|call| call.as_async()).map(|own| own.root),
        "merged": notice,
        "profile": figures::profile_of(opened, &all, &mut names)?,
        "flame": figures::flame_of(log, &all, &mut names)?,
        "functions": surroundings,
        "places": Value::from_iter(places),
    });
    data["lanes"] = Value::Array(lanes);
    Ok((names.add_to(log, data), notice))
}

/// JSON that cannot end the script element around it.
fn inline(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

fn page(data: &Value) -> String {
    // A module in a data URL has no place that a relative import could start from.
    let import = |(name, text): &(&str, &str)| {
        let text = text.replace("from \"./", "from \"fdr/");
        (
            format!("fdr/{name}"),
            format!("data:text/javascript;charset=utf-8,{}", utf8_percent_encode(&text, ESCAPED)),
        )
    };
    let imports = json!({ "imports": Value::from_iter(assets::MODULES.iter().map(import)) });
    let style = format!(
        "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n<style>{}</style>",
        assets::STYLE
    );
    let scripts = format!(
        "<script type=\"importmap\">{}</script>\n<script type=\"application/json\" id=\"data\">{}</script>\n\
         <script type=\"module\">import \"fdr/main.js\";</script>",
        inline(&imports),
        inline(data)
    );
    let page = assets::PAGE.replacen("<link rel=\"stylesheet\" href=\"style.css\">", &style, 1);
    page.replacen("<script type=\"module\" src=\"main.js\"></script>", &scripts, 1)
}

/// Writes the file, and gives what the user should know of it.
pub fn write_html(
    title: String,
    log: Log,
    explain: Explain,
    out: &mut dyn Write,
) -> Result<Option<String>> {
    let (data, notice) = data(&Opened::new(title, log)?, explain)?;
    out.write_all(page(&data).as_bytes())?;
    Ok(notice)
}
