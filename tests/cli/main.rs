//! Tests that run the `fdr` command as a user does. One module per topic.

mod libs;
mod names;
mod reading;
mod stacks;
mod support;
