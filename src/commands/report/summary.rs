//! What the reports share.

use fdr_reader::{Caveat, Log};
use serde_json::Value;

use crate::ui::{self, unpatched};

/// The fields that the JSON of every report starts with.
pub fn summary(log: &Log, more: &[Caveat]) -> Value {
    ui::joined(ui::summary(log, more), unpatched::field(log))
}
