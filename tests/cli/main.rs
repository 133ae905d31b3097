//! Tests that run the `fdr` command as a user does. One module per topic.

mod binary_info;
mod cargo;
mod cc;
mod deep;
mod exports;
mod fixtures;
mod libs;
mod names;
mod options;
mod programs;
mod reading;
mod recording;
mod releases;
mod rust;
mod stacks;
mod support;
mod unpatched;
mod view;
mod xray;
mod xray_logs;
