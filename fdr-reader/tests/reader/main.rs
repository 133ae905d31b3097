//! The reader, on logs built record by record.

mod stacks;
mod support;
