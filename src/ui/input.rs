//! The arguments that name logs and narrow them.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fdr_reader::{Glob, Log, Nanos, Options, Time};

use super::{names, progress};

/// What `fdr record` writes unless it is told otherwise.
pub const DEFAULT_LOG: &str = "run.fdr";

/// The logs that a subcommand reads as one.
#[derive(clap::Args)]
pub struct Logs {
    /// Logs, or directories of *.fdr and *.fdr.live files; several add up
    #[arg(value_name = "LOG", default_value = DEFAULT_LOG)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub names: Names,
}

/// Where names and lines come from, beyond the log.
#[derive(clap::Args)]
pub struct Names {
    /// Look here too for debug files, by build id or by name
    #[arg(long, value_name = "DIR", help_heading = "Names")]
    debug_dir: Vec<PathBuf>,
    /// For XRay's logs: the binary that wrote them, or its YAML map
    #[arg(long, alias = "instr_map", value_name = "BINARY_OR_YAML", help_heading = "Names")]
    instr_map: Option<PathBuf>,
    /// Show whole names in tables, with their parameters and generic arguments
    #[arg(long, help_heading = "Names")]
    full_names: bool,
}

/// A filter of functions.
#[derive(clap::Args, Default)]
pub struct Functions {
    /// Only functions that match, by name or by file:GLOB or object:GLOB; stacks then start at them
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    pub function: Vec<String>,
}

/// Filters of records.
#[derive(clap::Args, Default, PartialEq)]
pub struct Scope {
    /// Only threads with this id or name
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    thread: Vec<String>,
    /// Only processes with this id or program name
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    process: Vec<String>,
    /// Only from this long after the recording began, as in 1.5s
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    from: Option<Nanos>,
    /// Only until this long after the recording began
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    until: Option<Nanos>,
    /// Fold the functions that match into their callers
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    hide: Vec<String>,
    /// Fold the standard library and dependencies into their callers
    #[arg(long, help_heading = "Filters")]
    own_code: bool,
}

/// The choice of a time.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Weight {
    /// Which time to weigh
    #[arg(long, value_enum, default_value_t)]
    time: Weighed,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Weighed {
    /// All of it
    #[default]
    Wall,
    /// That on a core, which leaves out idle threads
    Cpu,
    /// That asleep
    Blocked,
}

impl Weight {
    pub fn time(self) -> Time {
        match self.time {
            Weighed::Wall => Time::Wall,
            Weighed::Cpu => Time::Cpu,
            Weighed::Blocked => Time::Blocked,
        }
    }
}

impl Logs {
    pub fn open_weighing(
        &self,
        functions: &Functions,
        scope: &Scope,
        weight: Weight,
        min_duration: Nanos,
    ) -> Result<Log> {
        let mut options = self.names.options(functions, scope)?;
        options.time = weight.time();
        options.min_duration = min_duration;
        let log = Log::open_with(&self.paths, &options)?;
        log.need_waits()?;
        Ok(log)
    }

    pub fn open(&self, functions: &Functions, scope: &Scope) -> Result<Log> {
        self.names.open(&self.paths, functions, scope)
    }

    /// Refuses an output that would replace one of the logs.
    pub fn protect(&self, output: Option<&Path>) -> Result<()> {
        let Some(output) = output.and_then(|path| path.canonicalize().ok()) else { return Ok(()) };
        let is_output = |path: &PathBuf| path.canonicalize().is_ok_and(|to| to == output);
        let is_map = self.names.instr_map.iter().any(is_output);
        ensure!(!is_map, "{} is the map being read; give -o another name", output.display());
        let is_log = self.paths.iter().any(is_output);
        ensure!(!is_log, "{} is the log being read; give -o another name", output.display());
        Ok(())
    }
}

impl Names {
    pub fn open(&self, paths: &[PathBuf], functions: &Functions, scope: &Scope) -> Result<Log> {
        Ok(Log::open_with(paths, &self.options(functions, scope)?)?)
    }

    pub fn options(&self, functions: &Functions, scope: &Scope) -> Result<Options> {
        let ordered = scope.from.zip(scope.until).is_none_or(|(from, until)| from <= until);
        ensure!(ordered, "--from is after --until; both count from the start of the recording");
        let globs = |patterns: &[String]| patterns.iter().map(|text| Glob::new(text)).collect();
        let mut options = Options::default();
        options.functions = globs(&functions.function);
        options.threads = globs(&scope.thread);
        options.processes = globs(&scope.process);
        options.from = scope.from;
        options.until = scope.until;
        options.hidden = globs(&scope.hide);
        options.own_code = scope.own_code;
        if self.full_names {
            names::show_in_full();
        }
        options.debug_dirs.clone_from(&self.debug_dir);
        options.instr_map.clone_from(&self.instr_map);
        if std::io::stderr().is_terminal() {
            options.progress = Some(progress::bar());
        }
        Ok(options)
    }
}

/// Parses a share such as `10%` or `2.5`.
pub fn percent(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').parse::<f64>() {
        Ok(share) if share.is_finite() && share >= 0.0 => Ok(share),
        _ => Err("write a percentage, as in 10%".into()),
    }
}
