//! What the subcommands that read logs share: their arguments, and how they print.
//!
//! Text from a traced program stays text in every format. Nothing here knows a subcommand.

mod cells;
mod fields;
pub mod input;
mod messages;
pub mod names;
pub mod outline;
pub mod output;
pub mod pending;
mod progress;
mod rows;
pub mod table;
pub mod unpatched;
pub mod unwound;
mod values;
pub mod waits;

pub use cells::{bounded, calls, indent, of_run, rough_if, single, sum, time};
pub use fields::{function_fields, joined, location_fields, summary, thread_fields};
pub use input::percent;
pub use messages::{say, warn, why_empty};
pub use rows::{Format, rest, top};
