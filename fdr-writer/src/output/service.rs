//! The work that recorded threads must not do: saving streams, snapshots and periodic dumps.
//!
//! It runs on a thread of `fdr record` or, without that command, on a thread of the program that is
//! started only if an option needs it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fdr_core::header::Mode;
use fdr_core::table::Trigger;
use fdr_core::{Nanos, Ticks};

use crate::Error;
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::log::copy::{Part, Round};
use crate::output::pattern::{Naming, Pattern};
use crate::output::{Sink, file};
use crate::sys::identity::Status;
use crate::sys::worker::Worker;
use crate::sys::{sys, truncation};

/// What a snapshot holds from before a slow call began.
const BEFORE_SLOW_CALL: Nanos = Nanos(100_000);
/// What it holds from before an entry or a panic.
const BEFORE_MOMENT: Nanos = Nanos(1_000_000_000);
/// The longest sleep, which bounds how late a notice is printed.
const IDLE: Duration = Duration::from_millis(250);

pub struct Service {
    log: &'static Log,
    config: Config,
    /// Whether this runs in `fdr record`.
    is_outside: bool,
    directory: PathBuf,
    /// What each file's name starts with.
    stem: String,
    snapshots: u64,
    snapshot_bytes: u64,
    dumps: VecDeque<PathBuf>,
    dumps_made: u64,
    round: Round,
    next_dump: Option<Instant>,
}

impl Service {
    /// Whether a program with these options needs a service thread of its own.
    pub fn is_needed(config: &Config) -> bool {
        config.snapshots.is_some() || config.every.is_some()
    }

    pub fn new(
        log: &'static Log,
        config: &Config,
        sink: Option<&dyn Sink>,
        naming: &Naming,
        is_outside: bool,
    ) -> Result<Service, Error> {
        let output = sink.and_then(Sink::path);
        let directory = match (&config.snapshots, &output) {
            (Some(directory), _) => Pattern::parse(directory.as_ref())?.expand(naming),
            (None, Some(output)) => output.parent().unwrap_or(output).to_owned(),
            (None, None) if config.every.is_none() => PathBuf::new(),
            (None, None) => {
                return Err(Error::new(
                    crate::ErrorKind::Options,
                    "periodic dumps need a directory; add the option snapshots",
                ));
            }
        };
        if config.snapshots.is_some()
            && let Err(error) = std::fs::create_dir_all(&directory)
                .cannot(format_args!("make {}", directory.display()))
        {
            log.notice(error);
        }
        let stem = output.as_ref().and_then(|output| output.file_stem()).unwrap_or(&naming.program);
        Ok(Service {
            log,
            config: config.clone(),
            is_outside,
            directory,
            stem: format!("{}-{}", stem.display(), naming.pid),
            snapshots: 0,
            snapshot_bytes: 0,
            dumps: VecDeque::new(),
            dumps_made: 0,
            round: Round::default(),
            next_dump: config.every.map(|period| Instant::now() + period.into()),
        })
    }

    /// Runs the service on a new thread, which takes no signal.
    pub fn start(self) -> io::Result<Running> {
        let (log, stop) = (self.log, Arc::new(AtomicBool::new(false)));
        let worker = Worker::start(c"fdr", (self, Arc::clone(&stop)), |(service, stop)| {
            std::mem::forget(crate::arch::thread().enter_recorder());
            if service.is_outside {
                truncation::survive_in_this_thread();
            }
            service.run(stop);
        })?;
        Ok(Running { log, stop, worker })
    }

    fn run(&mut self, stop: &AtomicBool) {
        let drains = self.is_outside && self.log.mode == Mode::Stream;
        let (mut nap, mut checked) = (IDLE, Instant::now());
        loop {
            // The bell, which `Running::stop` rings after it, orders the flag.
            let bell = self.log.bell();
            if stop.load(Relaxed) {
                return;
            }
            self.save_snapshots();
            if let Some((due, period)) =
                self.next_dump.zip(self.config.every).filter(|(due, _)| *due <= Instant::now())
            {
                self.dump();
                self.next_dump = Some((due + period.into()).max(Instant::now()));
            }
            if self.is_outside {
                self.log.print_notices();
            } else if checked.elapsed() >= IDLE {
                checked = Instant::now();
                // A process whose main thread has called `pthread_exit` ends with its last thread.
                if Status::of(sys::pid())
                    .is_some_and(|status| status.is_zombie && status.threads <= 2)
                {
                    return self.finish();
                }
            }
            if drains && self.log.drain() {
                nap = Duration::from_micros(250);
                continue;
            }
            // Threads do not wake us for each buffer: a default ring lasts several of the longest naps.
            nap = (2 * nap).min(if drains { Duration::from_millis(10) } else { IDLE });
            let until_dump =
                self.next_dump.map_or(nap, |due| due.saturating_duration_since(Instant::now()));
            self.log.wait_for_bell(bell, nap.min(until_dump));
        }
    }

    /// Serves the triggers that are left, and makes the last periodic dump.
    pub fn finish(&mut self) {
        self.save_snapshots();
        if self.next_dump.take().is_some() {
            self.dump();
        }
    }

    fn save_snapshots(&mut self) {
        for trigger in self.log.take_triggers() {
            let room = self.config.max_snapshot_bytes.saturating_sub(self.snapshot_bytes);
            if self.snapshots >= self.config.max_snapshots
                || room == 0
                || self.config.snapshots.is_none()
            {
                self.log.close_mailbox();
                self.log.notice("the snapshots have reached max-snapshots or max-snapshot-bytes");
                self.log.skip_trigger();
            } else if let Err(error) = self.save_snapshot(trigger, room) {
                self.log.notice(error);
                self.log.skip_trigger();
            }
        }
    }

    fn save_snapshot(&mut self, trigger: Trigger, room: u64) -> Result<(), Error> {
        let (cause, before) = match trigger.cause.get() {
            Trigger::SLOW => ("slow", BEFORE_SLOW_CALL),
            Trigger::ENTRY => ("entry", BEFORE_MOMENT),
            _ => ("panic", BEFORE_MOMENT),
        };
        let since = Ticks(trigger.start.get()).since(self.log.clock.rate.to_ticks(before));
        let part = Part {
            since,
            until: Some(Ticks(trigger.end.get())),
            trigger: Some(trigger),
            ..Part::default()
        };
        let path =
            self.directory.join(format!("{}-{cause}-{:04}.fdr", self.stem, self.snapshots + 1));
        let left = file::save(&path, |out| {
            let mut out = Limited { out, room };
            self.log.write(&part, &mut out).map(|()| out.room)
        })?;
        self.snapshots += 1;
        self.snapshot_bytes += room - left;
        Ok(())
    }

    fn dump(&mut self) {
        let path =
            self.directory.join(format!("{}-dump-{:06}.fdr", self.stem, self.dumps_made + 1));
        match file::save(&path, |out| self.log.write_round(&Part::default(), &self.round, out)) {
            // The round stays open, so the next dump has what this one would have had.
            Err(error) => return self.log.notice(error),
            Ok(round) if self.config.clear => self.round = round,
            Ok(_) => {}
        }
        self.dumps_made += 1;
        self.dumps.push_back(path);
        if let Some(oldest) = (self.dumps.len() as u64 > self.config.max_dumps)
            .then(|| self.dumps.pop_front())
            .flatten()
        {
            // It may have been moved away already.
            let _ = std::fs::remove_file(oldest);
        }
    }
}

/// A service on its thread.
pub struct Running {
    log: &'static Log,
    stop: Arc<AtomicBool>,
    worker: Worker<(Service, Arc<AtomicBool>)>,
}

impl Running {
    /// In a forked child, which does not have the thread.
    pub fn abandon(self) {
        self.worker.abandon();
    }

    /// Waits for the thread to end. Gives the service back, unless it panicked or this is a forked child.
    pub fn stop(self) -> Option<Service> {
        let ask = || {
            self.stop.store(true, Relaxed);
            self.log.ring_bell();
        };
        self.worker.join(ask).map(|(service, _)| service)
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
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
