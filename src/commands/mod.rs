//! The subcommands. Each has a file or a folder that parses its arguments and prints.

mod cargo;
mod cc;
#[cfg(recorder)]
mod collect;
mod convert;
mod coverage;
mod diff;
mod info;
mod libs;
#[cfg(recorder)]
mod live;
mod manual;
mod merge;
#[cfg(recorder)]
mod record;
mod report;
mod slowest;
#[cfg(recorder)]
mod snapshot;
#[cfg(recorder)]
mod switch;
mod tail;
#[cfg(recorder)]
mod top;
mod view;
#[cfg(recorder)]
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A flight data recorder for function calls.
#[derive(Parser)]
#[command(
    name = "fdr",
    version,
    after_help = "Example:
  fdr record --patch -- ./app
  fdr report
  fdr view"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Cc(cc::Args),
    Cargo(cargo::Args),
    #[cfg(recorder)]
    Record(Box<record::Args>),
    #[cfg(recorder)]
    Attach(Box<record::AttachArgs>),
    View(view::Args),
    Report(report::Args),
    #[cfg(recorder)]
    Top(top::Args),
    Tail(tail::Args),
    Slowest(slowest::Args),
    Diff(diff::Args),
    Coverage(coverage::Args),
    Info(info::Args),
    Convert(convert::Args),
    Merge(merge::Args),
    #[cfg(recorder)]
    Snapshot(snapshot::Args),
    /// Turn functions of a running recording on
    #[cfg(recorder)]
    Enable(switch::Args),
    /// Turn functions of a running recording off
    #[cfg(recorder)]
    Disable(switch::Args),
    #[cfg(recorder)]
    Wait(wait::Args),
    #[cfg(recorder)]
    Collect(collect::Args),
    Libs(libs::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

pub fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Cc(args) => cc::run(args),
        Command::Cargo(args) => cargo::run(args),
        Command::View(args) => view::run(args),
        #[cfg(recorder)]
        Command::Top(args) => top::run(args),
        Command::Report(args) => report::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Slowest(args) => slowest::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Coverage(args) => coverage::run(args),
        Command::Info(args) => info::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Merge(args) => merge::run(args),
        #[cfg(recorder)]
        Command::Record(args) => record::run(*args),
        #[cfg(recorder)]
        Command::Attach(args) => record::attach(*args),
        #[cfg(recorder)]
        Command::Snapshot(args) => snapshot::run(args),
        #[cfg(recorder)]
        Command::Enable(args) => switch::run(args, true),
        #[cfg(recorder)]
        Command::Disable(args) => switch::run(args, false),
        #[cfg(recorder)]
        Command::Wait(args) => wait::run(args),
        #[cfg(recorder)]
        Command::Collect(args) => collect::run(args),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::Man(args) => manual::man(args, Cli::command()),
        Command::Libs(args) => libs::run(args),
    }
}
