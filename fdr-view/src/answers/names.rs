//! The names of the functions that an answer has by number.

use std::collections::BTreeSet;

use fdr_reader::text::printable;
use fdr_reader::{FunctionIndex, Log};
use serde_json::{Value, json};

/// The characters of a short name.
const ROOM: usize = 60;

#[derive(Default)]
pub struct Names(BTreeSet<FunctionIndex>);

impl Names {
    /// The number by which the page knows a function.
    pub fn number(&mut self, function: FunctionIndex) -> usize {
        self.0.insert(function);
        function.get()
    }

    /// Adds them to an object, each in short and in full.
    pub fn add_to(self, log: &Log, mut answer: Value) -> Value {
        let both = |function: FunctionIndex| {
            let names = json!([
                printable(&log.short_label(function, ROOM)),
                printable(log.label(function))
            ]);
            (function.get().to_string(), names)
        };
        answer["names"] = Value::Object(self.0.into_iter().map(both).collect());
        answer
    }
}
