//! The `fdr` command. Each subcommand has a file that parses its arguments and prints.

mod cc;
mod libs;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A flight data recorder for function calls.
#[derive(Parser)]
#[command(name = "fdr", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Cc(cc::Args),
    Libs(libs::Args),
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Cc(args) => cc::run(args),
        Command::Libs(args) => libs::run(args),
    }
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("fdr: {error:#}");
        ExitCode::from(2)
    })
}
