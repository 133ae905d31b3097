//! The `fdr` command. Each subcommand has a file that parses its arguments and prints.

mod cargo;
mod cc;
mod convert;
mod coverage;
mod diff;
mod info;
mod libs;
mod merge;
mod report;
mod slowest;
mod tail;
mod view;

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
    Cargo(cargo::Args),
    Report(report::Args),
    Tail(tail::Args),
    Slowest(slowest::Args),
    Diff(diff::Args),
    Coverage(coverage::Args),
    Info(info::Args),
    Convert(convert::Args),
    Merge(merge::Args),
    Libs(libs::Args),
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Cc(args) => cc::run(args),
        Command::Cargo(args) => cargo::run(args),
        Command::Report(args) => report::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Slowest(args) => slowest::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Coverage(args) => coverage::run(args),
        Command::Info(args) => info::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Libs(args) => libs::run(args),
    }
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("fdr: {error:#}");
        ExitCode::from(2)
    })
}
