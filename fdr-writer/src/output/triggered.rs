//! Saves a snapshot for each trigger that has fired, within the limits on their number and size.

use std::io::{self, Write};
use std::path::PathBuf;

use fdr_core::table::Trigger;
use fdr_core::{Nanos, Ticks};

use super::save;
use crate::config::Config;
use crate::error::Error;
use crate::log::Log;
use crate::log::copy::{self, Excerpt};

/// What a snapshot holds from before a slow call began.
const BEFORE_SLOW_CALL: Nanos = Nanos(100_000);
/// What it holds from before an entry or a panic.
const BEFORE_MOMENT: Nanos = Nanos(1_000_000_000);

pub struct TriggeredSnapshots {
    directory: PathBuf,
    /// What each file's name starts with.
    stem: String,
    saved: u64,
    most: u64,
    bytes_left: u64,
}

impl TriggeredSnapshots {
    pub fn new(config: &Config, directory: PathBuf, stem: String) -> Self {
        let most = if config.snapshots.is_some() { config.max_snapshots } else { 0 };
        TriggeredSnapshots {
            directory,
            stem,
            saved: 0,
            most,
            bytes_left: config.max_snapshot_bytes,
        }
    }

    /// Empties the mailbox.
    pub fn save_all(&mut self, log: &Log) {
        for trigger in log.mailbox().take() {
            if self.saved >= self.most || self.bytes_left == 0 {
                log.mailbox().close();
                log.notices().add("the snapshots have reached max-snapshots or max-snapshot-bytes");
                log.mailbox().count_skipped(1);
            } else if let Err(error) = self.save(log, trigger) {
                log.notices().add(error);
                log.mailbox().count_skipped(1);
            }
        }
    }

    fn save(&mut self, log: &Log, trigger: Trigger) -> Result<(), Error> {
        let (cause, before) = match trigger.cause.get() {
            Trigger::SLOW => ("slow", BEFORE_SLOW_CALL),
            Trigger::ENTRY => ("entry", BEFORE_MOMENT),
            _ => ("panic", BEFORE_MOMENT),
        };
        let excerpt = Excerpt {
            since: Ticks(trigger.start.get()).since(log.clock.rate.to_ticks(before)),
            until: Some(Ticks(trigger.end.get())),
            trigger: Some(trigger),
            ..Excerpt::default()
        };
        let name = format!("{}-{cause}-{:04}.fdr", self.stem, self.saved + 1);
        self.bytes_left = save::to(&self.directory.join(name), |out| {
            let mut out = Limited { out, room: self.bytes_left };
            copy::write(log, &excerpt, &mut out)?;
            Ok(out.room)
        })?;
        self.saved += 1;
        Ok(())
    }
}

/// A writer that takes only so many bytes.
struct Limited<'a> {
    out: &'a mut dyn Write,
    room: u64,
}

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let full = || io::Error::other("the snapshots would be over max-snapshot-bytes");
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or_else(full)?;
        self.out.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
