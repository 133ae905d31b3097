//! Dumps the log at intervals, and keeps the latest dumps.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::save;
use crate::config::Config;
use crate::log::Log;
use crate::log::copy::{self, Checkpoint, Excerpt};

pub struct PeriodicDumps {
    directory: PathBuf,
    /// What each file's name starts with.
    stem: String,
    period: Duration,
    due: Instant,
    made: u64,
    kept: u64,
    /// Whether each holds only what is new.
    clears: bool,
    checkpoint: Checkpoint,
}

impl PeriodicDumps {
    /// Nothing unless the options ask for them.
    pub fn new(config: &Config, directory: &Path, stem: &str) -> Option<Self> {
        let period = config.every?.into();
        Some(PeriodicDumps {
            directory: directory.to_owned(),
            stem: stem.to_owned(),
            period,
            due: Instant::now() + period,
            made: 0,
            kept: config.max_dumps,
            clears: config.clear,
            checkpoint: Checkpoint::default(),
        })
    }

    /// Gives the time until the next is due.
    pub fn dump_if_due(&mut self, log: &Log) -> Duration {
        if self.due <= Instant::now() {
            self.dump(log);
            self.due = (self.due + self.period).max(Instant::now());
        }
        self.due.saturating_duration_since(Instant::now())
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{}-dump-{number:06}.fdr", self.stem))
    }

    pub fn dump(&mut self, log: &Log) {
        let saved = save::to(&self.path(self.made + 1), |out| {
            copy::write_since(log, &Excerpt::default(), &self.checkpoint, out)
        });
        match saved {
            // The checkpoint stays, so the next dump has what this one would have had.
            Err(error) => return log.notices().add(error),
            Ok(checkpoint) if self.clears => self.checkpoint = checkpoint,
            Ok(_) => {}
        }
        self.made += 1;
        if self.made > self.kept {
            // It may have been moved away already.
            let _ = std::fs::remove_file(self.path(self.made - self.kept));
        }
    }
}
