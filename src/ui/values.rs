//! A call's arguments and its result, as text and as JSON.

use fdr_reader::{Argument, FunctionIndex, Log, Value};
use serde_json::json;

fn named<'a>(
    log: &'a Log,
    function: FunctionIndex,
    values: &'a [Value],
) -> impl Iterator<Item = (String, &'a Value)> {
    let mut names = log.function(function).arguments();
    (1..).zip(values).map(move |(number, value)| {
        (names.next().map_or_else(|| format!("arg{number}"), String::from), value)
    })
}

/// What follows the function's name, as in ` (id=7, key="a") = 0`.
pub fn text(
    log: &Log,
    function: FunctionIndex,
    values: &[Value],
    result: Option<&Value>,
) -> String {
    let mut arguments: Vec<_> =
        named(log, function, values).map(|(name, value)| format!("{name}={value}")).collect();
    if log.function(function).arguments().last() == Some("...") {
        arguments.push("...".into());
    }
    let mut text =
        if values.is_empty() { String::new() } else { format!(" ({})", arguments.join(", ")) };
    if let Some(result) = result {
        text += &format!(" = {result}");
    }
    text
}

pub fn json(value: &Value) -> serde_json::Value {
    match value {
        Value::Plain(Argument::Signed(value)) => json!(value),
        Value::Plain(Argument::Bool(value)) => json!(value),
        Value::Plain(Argument::Char(value)) => json!(value),
        Value::Plain(other) => json!(other.encoded().1),
        Value::Pointer(number) | Value::Register(number) => json!(number),
        Value::Float(number) if number.is_finite() => json!(number),
        Value::Float(_) => json!(value.to_string()),
        other => json!(other.text()),
    }
}

/// The arguments by name, unless there are none.
pub fn object(log: &Log, function: FunctionIndex, values: &[Value]) -> Option<serde_json::Value> {
    let fields = named(log, function, values).map(|(name, value)| (name, json(value)));
    (!values.is_empty()).then(|| fields.collect())
}
