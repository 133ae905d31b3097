//! The work that recorded threads must not do: saving snapshots and periodic dumps.
//!
//! A recording has one service. It runs on a thread of the supervisor or, without one, on a thread of the
//! program that is started only if an option needs it.

use std::path::PathBuf;
use std::time::Duration;

use super::kind::Output;
use super::pattern::{Naming, Pattern};
use super::periodic::PeriodicDumps;
use super::triggered::TriggeredSnapshots;
use crate::config::Config;
use crate::error::{Context, Error, ErrorKind};
use crate::log::Log;

pub struct Service {
    snapshots: TriggeredSnapshots,
    dumps: Option<PeriodicDumps>,
}

impl Service {
    /// The longest sleep between two calls of [`work`](Self::work).
    pub const IDLE: Duration = Duration::from_millis(250);

    /// Whether these options give it anything to do.
    pub fn is_needed(config: &Config) -> bool {
        config.snapshots.is_some() || config.every.is_some()
    }

    pub fn new(
        log: &Log,
        config: &Config,
        output: Option<&dyn Output>,
        naming: &Naming,
    ) -> Result<Service, Error> {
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
        let stem = format!("{}-{}", name.display(), naming.pid);
        Ok(Service {
            dumps: PeriodicDumps::new(config, &directory, &stem),
            snapshots: TriggeredSnapshots::new(config, directory, stem),
        })
    }

    /// Does what is due. Says how long it can sleep, unless the mailbox wakes it.
    pub fn work(&mut self, log: &Log) -> Duration {
        self.snapshots.save_all(log);
        match &mut self.dumps {
            Some(dumps) => dumps.dump_if_due(log).min(Self::IDLE),
            None => Self::IDLE,
        }
    }

    /// Serves the triggers that are left, and makes the last periodic dump.
    pub fn finish(&mut self, log: &Log) {
        self.snapshots.save_all(log);
        if let Some(mut dumps) = self.dumps.take() {
            dumps.dump(log);
        }
    }
}
