//! The reader, on logs built record by record.

mod clock;
mod files;
mod properties;
mod stacks;
mod support;
mod switches;
mod views;
