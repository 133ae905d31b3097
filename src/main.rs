//! The `fdr` command. An error is one line on stderr, and the exit status 2.

mod commands;
mod libs;
mod toolchain;
mod ui;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::run(commands::Cli::parse()).unwrap_or_else(|error| {
        eprintln!("fdr: {error:#}");
        ExitCode::from(2)
    })
}
