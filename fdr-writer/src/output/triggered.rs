//! Saves snapshots for the triggers that have fired, within the limits on their number, their size and their rate.
//!
//! It deletes only files that it has written and that nobody has changed. Each trigger ends as one file, or is
//! counted as skipped.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fdr_core::table::Trigger;
use fdr_core::{Nanos, Ticks};

use super::retention::{self, Held, Room, kind, severity};
use super::save;
use crate::config::Config;
use crate::error::Error;
use crate::log::Log;
use crate::log::copy::{self, Excerpt};

/// What a snapshot holds from before a slow call began.
const BEFORE_SLOW_CALL: Nanos = Nanos(100_000);
/// What it holds from before an entry or a panic.
const BEFORE_MOMENT: Nanos = Nanos(1_000_000_000);

/// Once as many have been saved as may stay, one more is allowed in each such time.
const PACE: Duration = Duration::from_secs(1);

/// How many hangs are remembered, so that each fires once.
const KNOWN_HANGS: usize = 4096;

const AT_THE_LIMIT: &str = "the snapshots have reached max-snapshots or max-snapshot-bytes; the worst and the \
                            latest are kept";

struct File {
    path: PathBuf,
    /// Its device, inode, size and time of change.
    identity: [u64; 5],
    held: Held,
}

fn identity(file: &Metadata) -> [u64; 5] {
    [file.dev(), file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64]
}

impl File {
    fn is_unchanged(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|file| identity(&file) == self.identity)
    }
}

pub struct TriggeredSnapshots {
    directory: PathBuf,
    /// What each file's name starts with.
    stem: String,
    number: u64,
    limit: Room,
    /// What earlier services of the recording have left, which stays.
    inherited: Room,
    /// Oldest first.
    files: Vec<File>,
    /// How many more may be saved now, whatever their calls took, and when that was last raised.
    allowance: u64,
    raised: Instant,
    /// Of the triggers that have found no allowance: the worst, and the latest if that is another.
    waiting: Vec<Trigger>,
    /// By thread and start.
    hangs: VecDeque<(u32, Ticks)>,
    /// The numbers of the async calls that are hangs.
    pending_hangs: HashSet<u64>,
}

impl TriggeredSnapshots {
    pub fn new(log: &Log, config: &Config, directory: PathBuf, stem: String) -> Self {
        let files = if config.snapshots.is_some() { config.max_snapshots } else { 0 };
        // The exchange by which a service takes over orders these.
        let [inherited_files, bytes] =
            log.control().snapshots.each_ref().map(|word| word.load(Relaxed));
        TriggeredSnapshots {
            directory,
            stem,
            number: 0,
            limit: Room { files, bytes: config.max_snapshot_bytes },
            inherited: Room { files: inherited_files, bytes },
            files: Vec::new(),
            allowance: files,
            raised: Instant::now(),
            waiting: Vec::new(),
            hangs: VecDeque::new(),
            pending_hangs: HashSet::new(),
        }
    }

    fn room(&self) -> Room {
        Room {
            files: self.limit.files.saturating_sub(self.inherited.files),
            bytes: self.limit.bytes.saturating_sub(self.inherited.bytes),
        }
    }

    /// Empties the mailbox and looks for hangs, unless this `is_last`. Says whether triggers may now come
    /// without a wake-up.
    pub fn save_all(&mut self, log: &Log, is_last: bool) -> bool {
        let mut triggers = log.mailbox().take();
        if self.room().files == 0 {
            log.mailbox().count_skipped(triggers.len());
            return false;
        }
        if !is_last {
            triggers.extend(self.new_hangs(log));
            triggers.extend(log.hangs().find_pending(&mut self.pending_hangs));
        }
        let periods = (self.raised.elapsed().as_nanos() / PACE.as_nanos()) as u32;
        self.raised += PACE * periods;
        self.raise_allowance(periods.into());
        if triggers.len() as u64 > self.allowance {
            self.forget_missing();
        }
        for trigger in triggers {
            if self.allowance > 0 || self.is_worth_saving(&trigger) {
                self.save(log, trigger);
            } else {
                self.put_off(log, trigger);
            }
        }
        while (self.allowance > 0 || is_last) && !self.waiting.is_empty() {
            let trigger = self.waiting.remove(0);
            self.save(log, trigger);
        }
        let bars = self.files.iter().map(|file| bar(&file.held.trigger).max(1));
        let urgent =
            if self.allowance == 0 && !is_last { bars.min().unwrap_or(u64::MAX) } else { 0 };
        log.mailbox().set_urgent(Ticks(urgent));
        urgent > 0
    }

    fn put_off(&mut self, log: &Log, trigger: Trigger) {
        let earlier = std::mem::take(&mut self.waiting);
        let worse = earlier.iter().filter(|earlier| severity(earlier) > severity(&trigger));
        self.waiting.extend(worse.max_by_key(|earlier| severity(earlier)));
        log.mailbox().count_skipped(earlier.len() - self.waiting.len());
        self.waiting.push(trigger);
    }

    fn new_hangs(&mut self, log: &Log) -> Vec<Trigger> {
        log.hangs().find(|thread, start| {
            let is_new = !self.hangs.contains(&(thread, start));
            if is_new {
                self.hangs.push_front((thread, start));
                self.hangs.truncate(KNOWN_HANGS);
            }
            is_new
        })
    }

    fn raise_allowance(&mut self, more: u64) {
        self.allowance = (self.allowance + more).min(self.limit.files);
    }

    /// Files that the user has taken away or changed make room for others.
    fn forget_missing(&mut self) {
        let count = self.files.len();
        self.files.retain(File::is_unchanged);
        self.raise_allowance((count - self.files.len()) as u64);
    }

    fn surplus(&self) -> Vec<usize> {
        retention::surplus(&Vec::from_iter(self.files.iter().map(|file| file.held)), self.room())
    }

    /// Whether it is the first of its kind, or well worse than most that are kept of it.
    fn is_worth_saving(&self, trigger: &Trigger) -> bool {
        let triggers = self.files.iter().map(|file| &file.held.trigger);
        let mut bars: Vec<_> = triggers.filter(|own| kind(own) == kind(trigger)).map(bar).collect();
        bars.sort_unstable();
        let kinds: BTreeSet<_> = self.files.iter().map(|file| kind(&file.held.trigger)).collect();
        let has_room_for_a_kind = (kinds.len() as u64) < self.limit.files / 2;
        bars.get(bars.len() / 2).map_or(has_room_for_a_kind, |&bar| severity(trigger) > bar)
    }

    fn save(&mut self, log: &Log, trigger: Trigger) {
        self.allowance = self.allowance.saturating_sub(1);
        match self.write(log, trigger) {
            Ok(file) => self.keep(log, file),
            Err(error) => {
                log.notices().add(error);
                log.mailbox().count_skipped(1);
            }
        }
    }

    /// Takes a new file, and deletes those for which there is no room.
    fn keep(&mut self, log: &Log, new: File) {
        // An async call may end on another thread, and the list of pending ones has lost a bit of its start.
        let call = |trigger: &Trigger| (trigger.pid, trigger.start.get() >> 1, trigger.function);
        let is_its_hang = |file: &File| {
            file.held.trigger.cause == Trigger::HANG
                && call(&file.held.trigger) == call(&new.held.trigger)
        };
        if let Some(index) = self.files.iter().position(is_its_hang) {
            self.delete(index);
        }
        self.files.push(new);
        if !self.surplus().is_empty() {
            self.forget_missing();
        }
        for index in self.surplus() {
            self.delete(index);
            log.notices().add(AT_THE_LIMIT);
            log.mailbox().count_skipped(1);
        }
        let [files, bytes] = &log.control().snapshots;
        files.store(self.inherited.files + self.files.len() as u64, Relaxed);
        bytes.store(
            self.inherited.bytes + self.files.iter().map(|file| file.held.bytes).sum::<u64>(),
            Relaxed,
        );
    }

    fn delete(&mut self, index: usize) {
        let file = self.files.remove(index);
        if file.is_unchanged() {
            // If it cannot be deleted, no other can be written there either.
            let _ = fs::remove_file(&file.path);
        }
    }

    /// The next name that no file has. An earlier recording may have had the same process id.
    fn next_path(&mut self, cause: &str) -> PathBuf {
        let mut number = self.number;
        loop {
            number += 1;
            let path = self.directory.join(format!("{}-{cause}-{number:04}.fdr", self.stem));
            if !path.is_symlink() && !path.exists() {
                return path;
            }
            self.number = number;
        }
    }

    fn write(&mut self, log: &Log, trigger: Trigger) -> Result<File, Error> {
        let (cause, before) = match trigger.cause.get() {
            Trigger::SLOW => ("slow", BEFORE_SLOW_CALL),
            Trigger::HANG => ("hang", BEFORE_SLOW_CALL),
            Trigger::ENTRY => ("entry", BEFORE_MOMENT),
            _ => ("panic", BEFORE_MOMENT),
        };
        // The call's entry has an earlier stamp than its precise time.
        let start = Ticks(trigger.start.get());
        let start = log.coarse_clock().map_or(start, |clock| clock.earliest_stamp_at(start));
        let excerpt = Excerpt {
            since: start.since(log.clock.rate.to_ticks(before)),
            until: Some(Ticks(trigger.end.get())),
            trigger: Some(trigger),
            ..Excerpt::default()
        };
        let (path, room) = (self.next_path(cause), self.room().bytes);
        save::to(&path, |out| copy::write(log, &excerpt, &mut Limited { out, room }))?;
        self.number += 1;
        // One that is gone already is like any other that the user has taken.
        let identity = fs::symlink_metadata(&path).map_or([0; 5], |file| identity(&file));
        Ok(File { path, identity, held: Held { trigger, bytes: identity[2] } })
    }
}

/// The ticks from which on a call is well worse than this one.
fn bar(trigger: &Trigger) -> u64 {
    severity(trigger).saturating_add(severity(trigger) / 2)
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
