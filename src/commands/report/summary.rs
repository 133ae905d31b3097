//! What the reports share.

use fdr_reader::{Caveat, Log};
use serde_json::{Value, json};

use crate::ui::{self, unpatched};

/// The fields that the JSON of every report starts with.
pub fn summary(log: &Log, more: &[Caveat]) -> Value {
    let summary = ui::joined(ui::summary(log, more), json!({ "time": log.time().name() }));
    ui::joined(summary, unpatched::field(log))
}
