//! A recording as the `fdr` command sees it, from outside the recorded processes.

use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fdr_core::header::Mode;
use fdr_core::{Nanos, Ticks};

use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::log::copy::Part;
use crate::log::functions::{Command, Demangle};
use crate::output::pattern::{Naming, Pattern};
use crate::output::service::{Running, Service};
use crate::output::{self as sink, Sink, file, ticket};
use crate::sys::identity::Owner;
use crate::sys::truncation;
use crate::{Error, ErrorKind};

/// Makes a log for a process tree, serves it, and closes it when the tree is gone.
pub struct Supervisor {
    log: &'static Log,
    config: Config,
    sink: Option<Box<dyn Sink>>,
    idle: Option<Service>,
    running: Option<Running>,
}

/// What a recording came to.
pub struct Summary {
    /// The log's file, if it has one.
    pub path: Option<PathBuf>,
    /// The instrumented functions of all its processes.
    pub functions: usize,
    /// The calls that were counted.
    pub calls: u64,
    /// What the log lacks.
    pub totals: fdr_core::header::Totals,
}

impl Supervisor {
    /// Checks options, so that nothing is started with bad ones. Says whether to wait for forks.
    pub fn check(options: &str) -> Result<bool, Error> {
        let config = Config::parse(options)?.checked()?;
        [&config.output, &config.snapshots]
            .into_iter()
            .flatten()
            .try_for_each(|path| Pattern::parse(path.as_ref()).map(drop))?;
        Ok(config.wait_forks)
    }

    /// Makes the log for the process `pid`, which is about to run `program`.
    pub fn create(options: &str, pid: u32, program: &Path) -> Result<Supervisor, Error> {
        let (config, naming) = (Config::parse(options)?.checked()?, Naming::new(pid, program));
        truncation::survive();
        let sink::Opened { log, sink, .. } =
            sink::open(&config, &naming, sink::Opener::Supervisor)?;
        let log = &*Box::leak(Box::new(log));
        // No other process has the log yet.
        log.control().supervised.store(1, Relaxed);
        log.control().is_shared.store(1, Relaxed);
        log.register_process(Owner::this_process());
        log.print_notices();
        let idle = Some(Service::new(log, &config, sink.as_deref(), &naming, true)?);
        Ok(Supervisor { log, config, sink, idle, running: None })
    }

    /// The path at which the program can open the live log.
    pub fn live_path(&self) -> Option<&Path> {
        self.log.backing.path()
    }

    /// Starts the thread that saves streams, snapshots and dumps. After a `fork`, call it again.
    pub fn serve(&mut self) -> Result<(), Error> {
        self.log.register_process(Owner::this_process());
        self.running = self.idle.take().map(Service::start).transpose().cannot("start a thread")?;
        Ok(())
    }

    /// Stops that thread.
    pub fn rest(&mut self) {
        self.idle = self.running.take().and_then(Running::stop).or(self.idle.take());
        self.log.print_notices();
    }

    /// Whether every process that could write to the log has ended.
    pub fn tree_is_gone(&self) -> bool {
        sink::is_last(self.log)
    }

    /// What the recording has come to so far. Nothing if its log has been truncated.
    pub fn summary(&self) -> Option<Summary> {
        let (counted, cleared) = self.log.counts();
        let summary = Summary {
            path: self.sink.as_ref().and_then(|sink| sink.path()),
            functions: self.log.objects().map(|object| object.len()).sum(),
            calls: counted.since(&cleared).0.iter().skip(2).sum(),
            totals: self.log.header().totals,
        };
        self.log.check_whole().ok().and(Some(summary))
    }

    /// Makes the last snapshots and dumps, and closes the log. Call it once the tree is gone.
    pub fn finish(&mut self, demangle: Demangle) -> Result<(), Error> {
        self.rest();
        self.log.check_whole().cannot("close the log")?;
        self.idle.iter_mut().for_each(Service::finish);
        if self.log.objects().next().is_some() {
            self.log.notice_unmatched(&self.config, demangle);
        }
        self.log.print_notices();
        self.sink.as_ref().map_or(Ok(()), |sink| sink.finish(self.log))
    }
}

/// A live log that another process made.
pub struct LiveLog(Log);

/// The file that a recording to `path` is writing, or wrote last.
fn current_file(path: &Path) -> PathBuf {
    Some(file::live_path(path)).filter(|live| live.exists()).unwrap_or_else(|| path.to_owned())
}

impl LiveLog {
    /// Opens the live log of a recording to `path`. That takes the right to write the file.
    pub fn open(path: &Path) -> Result<LiveLog, Error> {
        truncation::survive();
        let attach = |file: crate::sys::sys::Descriptor| Log::attach(file.as_raw_fd());
        ticket::open(&current_file(path))
            .and_then(attach)
            .map(LiveLog)
            .cannot(format_args!("use {}", path.display()))
    }

    /// Opens the live log that a process records into.
    pub fn of_process(pid: u32) -> Result<LiveLog, Error> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let descriptors = std::fs::read_dir(process.join("fd"))
            .cannot(format_args!("look into process {pid}"))?;
        let maps = std::fs::read_to_string(process.join("maps")).unwrap_or_default();
        let shared = maps.lines().filter(|line| line.contains(" rw-s 00000000 "));
        let mapped =
            shared.filter_map(|line| line.find('/').map(|start| PathBuf::from(&line[start..])));
        let is_log = |path: &PathBuf| {
            let mut magic = [0; 8];
            let read = |mut file: std::fs::File| io::Read::read_exact(&mut file, &mut magic);
            path.is_file()
                && std::fs::File::open(path).and_then(read).is_ok()
                && magic == fdr_core::header::MAGIC
        };
        let mut candidates =
            descriptors.flatten().map(|entry| entry.path()).chain(mapped).filter(is_log);
        candidates.find_map(|path| LiveLog::open(&path).ok()).ok_or_else(|| {
            Error::new(ErrorKind::NotRecording, format!("process {pid} is not recording; start it under `fdr record`, or with FDR_OPTIONS set"))
        })
    }

    /// Whether any process may still write to the log.
    pub fn is_running(&self) -> bool {
        let is_free = |file: crate::sys::sys::Descriptor| {
            file.flock(libc::LOCK_EX | libc::LOCK_NB).and_then(|()| file.flock(libc::LOCK_UN))
        };
        self.0.backing.open().and_then(is_free).is_err()
            || self.0.living_processes().next().is_some()
    }

    /// Saves the log, or its last stretch, at a path with patterns. Says where.
    pub fn snapshot(&self, last: Option<Nanos>, output: &Path) -> Result<PathBuf, Error> {
        let log = &self.0;
        if last.is_some() && log.mode == Mode::Count {
            return Err(Error::new(
                ErrorKind::Options,
                "a recording in count mode has no times; leave out --last",
            ));
        }
        // The clock means nothing to the log of a recording that ended, perhaps on another machine.
        let (end, until) = if self.is_running() {
            (log.clock.now(), None)
        } else {
            (log.latest_record(), Some(Ticks(u64::MAX)))
        };
        let since = last.map_or(Ticks(0), |last| end.since(log.clock.rate.to_ticks(last)));
        let path = Pattern::parse(output.as_os_str())?.expand(&Naming::this_process());
        if log.backing.is_at(&path) {
            return Err(Error::new(
                ErrorKind::Options,
                format!("{} is the log itself; name another file", path.display()),
            ));
        }
        file::save(&path, |out| {
            log.write(
                &Part { since, until, has_other_clock: until.is_some(), ..Part::default() },
                out,
            )
        })
        .map(|()| path)
    }

    /// Turns functions on or off in every process. Without a glob, resumes or pauses them all.
    /// Gives the number of functions that match.
    pub fn switch(&self, on: bool, glob: Option<&str>, demangle: Demangle) -> Result<usize, Error> {
        if !self.is_running() {
            return Err(Error::new(ErrorKind::NotRecording, "the recording has ended"));
        }
        let command = match (on, glob) {
            (false, _) => Command::Pause,
            (true, Some(_)) => Command::Enable,
            (true, None) => Command::Resume,
        };
        let matched = self.0.command(command, glob.unwrap_or("*"), demangle);
        self.0.check_whole().and(matched).cannot("leave the command in the log")
    }
}

/// Waits until no process can write to the recording at `path`. Says whether that came in time.
pub fn wait_until_complete(path: &Path, timeout: Option<Duration>) -> Result<bool, Error> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut live = None;
    loop {
        // A log that is being closed is renamed, so a miss is tried again under the other name.
        let file = std::fs::File::open(current_file(path)).or_else(|_| std::fs::File::open(path));
        let is_locked = file.cannot(format_args!("open {}", path.display()))?.try_lock().is_err();
        live = live.or_else(|| LiveLog::open(path).ok());
        if !is_locked && live.as_ref().is_none_or(|live| live.0.living_processes().next().is_none())
        {
            return Ok(true);
        } else if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
