//! The flags of `fdr record`. They are passed on as text, and `fdr-writer` checks their values.

use anyhow::{Context, Result};
use fdr_writer::Options;

#[derive(clap::Args)]
pub struct Flags {
    /// The log: a path, which may hold %p, %h, %e and %t; fd:N; or unix:SOCKET [default: run.fdr]
    #[arg(short, long, value_name = "LOG")]
    output: Option<String>,
    /// What to keep: the latest calls, every call, or only counts [default: ring]
    #[arg(long, value_parser = ["ring", "stream", "count"])]
    mode: Option<String>,
    /// The size of the ring; a call takes 16 bytes [default: 64M]
    #[arg(long)]
    size: Option<String>,
    /// Keep the ring in memory, and write the log only at the end
    #[arg(long)]
    in_memory: bool,
    /// Return only when every process that the program started has ended
    #[arg(long)]
    wait_forks: bool,
    /// The clock: the TSC where it is sound, or always CLOCK_MONOTONIC [default: auto]
    #[arg(long, value_parser = ["auto", "monotonic"])]
    clock: Option<String>,

    /// Record only functions that match, by demangled name; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Choosing functions")]
    only: Vec<String>,
    /// Leave functions that match off; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Choosing functions")]
    skip: Vec<String>,
    /// Start with every function off, until `fdr enable`
    #[arg(long, help_heading = "Choosing functions")]
    paused: bool,
    /// Turn the hottest tiny functions off until recording costs this much CPU time, such as 2%
    #[arg(long, value_name = "PERCENT", help_heading = "Choosing functions")]
    budget: Option<String>,
    /// Keep the budget from turning off functions that match; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Choosing functions")]
    keep: Vec<String>,
    /// Take back shorter calls with nothing recorded inside, such as 5us; they are still counted
    #[arg(long, value_name = "DURATION", help_heading = "Choosing functions")]
    min_duration: Option<String>,

    /// Save a snapshot of each call that takes longer, such as 'handle>25ms'; may be repeated
    #[arg(long, value_name = "GLOB>DURATION", help_heading = "Snapshots and dumps")]
    slow: Vec<String>,
    /// Save a snapshot when a function that matches is entered; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Snapshots and dumps")]
    on_entry: Vec<String>,
    /// Save a snapshot when a Rust thread panics
    #[arg(long, help_heading = "Snapshots and dumps")]
    on_panic: bool,
    /// The directory for snapshots and periodic dumps
    #[arg(long, value_name = "DIR", help_heading = "Snapshots and dumps")]
    snapshots: Option<String>,
    /// The most snapshots to save; later triggers are counted [default: 100]
    #[arg(long, value_name = "COUNT", help_heading = "Snapshots and dumps")]
    max_snapshots: Option<String>,
    /// The most that those snapshots may take together [default: 1G]
    #[arg(long, value_name = "SIZE", help_heading = "Snapshots and dumps")]
    max_snapshot_bytes: Option<String>,
    /// Dump the log this often, such as 10s, and once more at the end
    #[arg(long, value_name = "DURATION", help_heading = "Snapshots and dumps")]
    every: Option<String>,
    /// Make each periodic dump hold only what happened since the one before
    #[arg(long, help_heading = "Snapshots and dumps")]
    clear: bool,
    /// How many periodic dumps to keep [default: 10]
    #[arg(long, value_name = "COUNT", help_heading = "Snapshots and dumps")]
    max_dumps: Option<String>,
}

impl Flags {
    /// The defaults, then `FDR_OPTIONS`, then the flags, as one text in which later options win.
    pub fn with_environment(&self) -> Result<String> {
        let inherited = match std::env::var("FDR_OPTIONS") {
            Err(std::env::VarError::NotPresent) => Options::new(),
            text => text.context("FDR_OPTIONS")?.parse().context("FDR_OPTIONS")?,
        };
        let single = [
            ("output", &self.output),
            ("mode", &self.mode),
            ("size", &self.size),
            ("clock", &self.clock),
            ("budget", &self.budget),
            ("min-duration", &self.min_duration),
            ("snapshots", &self.snapshots),
            ("max-snapshots", &self.max_snapshots),
            ("max-snapshot-bytes", &self.max_snapshot_bytes),
            ("every", &self.every),
            ("max-dumps", &self.max_dumps),
        ];
        let repeated = [
            ("only", &self.only),
            ("skip", &self.skip),
            ("keep", &self.keep),
            ("slow", &self.slow),
            ("on-entry", &self.on_entry),
        ];
        let switches = [
            ("in-memory", self.in_memory),
            ("wait-forks", self.wait_forks),
            ("paused", self.paused),
            ("on-panic", self.on_panic),
            ("clear", self.clear),
        ];

        let mut text = format!("output=run.fdr {inherited}\n");
        let valued = single
            .map(|(name, value)| (name, value.as_slice()))
            .into_iter()
            .chain(repeated.map(|(name, values)| (name, &values[..])));
        for (name, value) in
            valued.flat_map(|(name, values)| values.iter().map(move |value| (name, value)))
        {
            text += &format!(" {name}={}", shlex::try_quote(value)?);
        }
        text.extend(
            switches.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| format!(" {name}")),
        );
        Ok(text)
    }
}
