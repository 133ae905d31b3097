//! The reader, on logs built record by record.

mod files;
mod properties;
mod stacks;
mod support;
mod switches;
mod views;
