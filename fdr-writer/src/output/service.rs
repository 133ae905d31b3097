//! The work that recorded threads must not do: saving snapshots and periodic dumps, and what needs a timer.
//!
//! A recording has one service. It runs on a thread of the supervisor or, without one, on a thread of the
//! program that is started only if an option needs it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::kind::Output;
use super::pattern::{Naming, Pattern};
use super::periodic::PeriodicDumps;
use super::triggered::TriggeredSnapshots;
use crate::config::Config;
use crate::error::{Context, Error, ErrorKind};
use crate::log::functions::Demangle;
use crate::log::{Log, unmatched};

/// The longest sleep while triggers come without a wake-up.
const FLOODED_IDLE: Duration = Duration::from_millis(50);

/// How long after the first functions the globs are checked. A program has loaded its libraries by then.
const LOADING: Duration = Duration::from_millis(400);

/// Where a service puts its files.
#[derive(Clone)]
pub struct Destination {
    directory: PathBuf,
    /// What each file's name starts with, before the process id.
    name: OsString,
}

impl Destination {
    /// Finds it, and makes the directory.
    pub fn new(
        log: &Log,
        config: &Config,
        output: Option<&dyn Output>,
        naming: &Naming,
    ) -> Result<Destination, Error> {
        let output = output.and_then(Output::path);
        let directory = match (&config.snapshots, &output) {
            (Some(directory), _) => Pattern::parse(directory.as_ref())?.expand(naming),
            (None, Some(output)) => output.parent().unwrap_or(output).to_owned(),
            (None, None) if config.every.is_none() => PathBuf::new(),
            (None, None) => {
                let why = "periodic dumps need a directory; add the option snapshots";
                return Err(Error::new(ErrorKind::Options, why));
            }
        };
        if config.snapshots.is_some() {
            let made = std::fs::create_dir_all(&directory);
            if let Err(error) = made.cannot(format_args!("make {}", directory.display())) {
                log.notices().add(error);
            }
        }
        let name = output.as_ref().and_then(|output| output.file_stem()).unwrap_or(&naming.program);
        Ok(Destination { directory, name: name.to_owned() })
    }
}

/// How far the check of the globs has come.
enum Check {
    WithoutFunctions,
    DueAt(Instant),
    Done,
}

pub struct Service {
    config: Config,
    demangle: Demangle,
    snapshots: TriggeredSnapshots,
    dumps: Option<PeriodicDumps>,
    check: Check,
    /// When the threads were last called on to review their budget.
    called: Instant,
}

impl Service {
    /// The longest sleep between two calls of [`work`](Self::work).
    pub const IDLE: Duration = Duration::from_millis(250);

    /// Whether these options give it anything to save.
    pub fn is_needed(config: &Config) -> bool {
        config.snapshots.is_some() || config.every.is_some()
    }

    /// `pid` goes into the names of its files.
    pub fn new(
        log: &Log,
        config: &Config,
        to: &Destination,
        pid: u32,
        demangle: Demangle,
    ) -> Service {
        let stem = format!("{}-{pid}", to.name.display());
        Service {
            config: config.clone(),
            demangle,
            dumps: PeriodicDumps::new(config, &to.directory, &stem),
            snapshots: TriggeredSnapshots::new(log, config, to.directory.clone(), stem),
            check: Check::WithoutFunctions,
            called: Instant::now(),
        }
    }

    /// Does what is due. Says how long it can sleep, unless the mailbox wakes it.
    pub fn work(&mut self, log: &Log) -> Duration {
        let is_flooded = self.snapshots.save_all(log, false);
        if self.config.budget.is_some() && self.called.elapsed() >= Self::IDLE {
            self.called = Instant::now();
            log.counters().call_for_attention();
        }
        let idle = if is_flooded { FLOODED_IDLE } else { Self::IDLE };
        let idle = idle.min(self.check_globs(log));
        self.dumps.as_mut().map_or(idle, |dumps| dumps.dump_if_due(log).min(idle))
    }

    /// Gives the time until that is due.
    fn check_globs(&mut self, log: &Log) -> Duration {
        match self.check {
            Check::WithoutFunctions if log.functions().objects().next().is_some() => {
                self.check = Check::DueAt(Instant::now() + LOADING);
            }
            Check::DueAt(time) if time <= Instant::now() => {
                unmatched::warn_early(log, &self.config, self.demangle);
                self.check = Check::Done;
            }
            _ => {}
        }
        match self.check {
            Check::DueAt(time) => time.saturating_duration_since(Instant::now()),
            _ => Duration::MAX,
        }
    }

    /// Serves the triggers that are left, and makes the last periodic dump.
    pub fn finish(&mut self, log: &Log) {
        self.snapshots.save_all(log, true);
        if let Some(mut dumps) = self.dumps.take() {
            dumps.dump(log);
        }
    }
}
