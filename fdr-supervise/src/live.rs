//! A live log that another process made: `fdr snapshot`, `fdr enable` and `fdr wait`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fdr_core::header::{MAGIC, Mode};
use fdr_core::names::demangle;
use fdr_core::{Nanos, Ticks};
use fdr_writer::interface::live_log::copy::{self, Excerpt};
use fdr_writer::interface::live_log::{Action, Context, Log, Naming, Pattern, error, file, save};
use fdr_writer::interface::system::Descriptor;
use fdr_writer::{Error, ErrorKind};
use rustix::fs::FlockOperation;

use crate::truncation;

/// A live log that another process made.
pub struct LiveLog(Log);

/// The file that a recording to `path` is writing, or wrote last.
fn current_file(path: &Path) -> PathBuf {
    let live = file::live_path(path);
    if live.exists() { live } else { path.to_owned() }
}

fn is_log(path: &Path) -> bool {
    let mut magic = [0; 8];
    let has_read =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
    has_read && magic == MAGIC
}

/// The files that a process has open or has mapped to share.
fn files_of(pid: u32) -> io::Result<Vec<PathBuf>> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mut files: Vec<_> =
        fs::read_dir(process.join("fd"))?.flatten().map(|entry| entry.path()).collect();
    for line in fs::read_to_string(process.join("maps")).unwrap_or_default().lines() {
        if line.contains(" rw-s 00000000 ")
            && let Some(start) = line.find('/')
        {
            files.push(line[start..].into());
        }
    }
    Ok(files)
}

impl LiveLog {
    /// Opens the live log of a recording to `path`. That takes the right to write the file.
    pub fn open(path: &Path) -> Result<LiveLog, Error> {
        truncation::survive();
        let log =
            Descriptor::open(&current_file(path)).and_then(|file| Log::attach(file.as_raw_fd()));
        log.map(LiveLog).cannot(format_args!("use {}", path.display()))
    }

    /// Opens the live log that a process records into.
    pub fn of_process(pid: u32) -> Result<LiveLog, Error> {
        LiveLog::open(&LiveLog::path_of_process(pid)?)
    }

    /// Where that is.
    pub fn path_of_process(pid: u32) -> Result<PathBuf, Error> {
        for path in files_of(pid).cannot(format_args!("look into process {pid}"))? {
            if is_log(&path) && LiveLog::open(&path).is_ok() {
                return Ok(path);
            }
        }
        let cure = "start it under `fdr record`, or with FDR_OPTIONS set";
        Err(error(ErrorKind::NotRecording, format!("process {pid} is not recording; {cure}")))
    }

    fn has_living_process(&self) -> bool {
        self.0.seats().living_processes().next().is_some()
    }

    /// Whether any process may still write to the log.
    fn is_running(&self) -> bool {
        let try_lock = || {
            let file = self.0.backing.open()?;
            file.flock(FlockOperation::NonBlockingLockExclusive)?;
            file.flock(FlockOperation::Unlock)
        };
        try_lock().is_err() || self.has_living_process()
    }

    fn excerpt(&self, last: Option<Nanos>) -> Excerpt {
        let mut excerpt = Excerpt::default();
        let end = if self.is_running() {
            self.0.clock.now()
        } else {
            // The recording may have been made on another machine.
            excerpt.until = Some(Ticks(u64::MAX));
            excerpt.has_other_clock = true;
            copy::latest_record(&self.0)
        };
        if let Some(last) = last {
            excerpt.since = end.since(self.0.clock.rate.to_ticks(last));
        }
        excerpt
    }

    /// Saves the log, or its last stretch, at a path with patterns. Says where.
    pub fn snapshot(&self, last: Option<Nanos>, output: &Path) -> Result<PathBuf, Error> {
        if last.is_some() && self.0.mode == Mode::Count {
            let why = "a recording in count mode has no times; leave out --last";
            return Err(error(ErrorKind::Options, why));
        }
        let excerpt = self.excerpt(last);
        let path = Pattern::parse(output.as_os_str())?.expand(&Naming::this_process());
        if self.0.backing.is_at(&path) {
            let why = format!("{} is the log itself; name another file", path.display());
            return Err(error(ErrorKind::Options, why));
        }
        save::to(&path, |out| copy::write(&self.0, &excerpt, out))?;
        Ok(path)
    }

    /// Turns functions on or off in every process. Without a glob, resumes or pauses them all.
    /// Gives the number of functions that match.
    pub fn switch(&self, on: bool, glob: Option<&str>) -> Result<usize, Error> {
        if !self.is_running() {
            return Err(error(ErrorKind::NotRecording, "the recording has ended"));
        }
        let action = match (on, glob) {
            (false, _) => Action::Pause,
            (true, Some(_)) => Action::Enable,
            (true, None) => Action::Resume,
        };
        let matched = self.0.switches().ask(action, glob.unwrap_or("*"), demangle);
        self.0.check_whole().and(matched).cannot("leave the command in the log")
    }
}

/// Waits until no process can write to the recording at `path`. Says whether that came in time.
pub fn wait_until_complete(path: &Path, timeout: Option<Duration>) -> Result<bool, Error> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut live = None;
    loop {
        // A log that is being closed is renamed, so a miss is tried again under the other name.
        let file = File::open(current_file(path)).or_else(|_| File::open(path));
        let is_locked = file.cannot(format_args!("open {}", path.display()))?.try_lock().is_err();
        if live.is_none() {
            live = LiveLog::open(path).ok();
        }
        if !is_locked && !live.as_ref().is_some_and(LiveLog::has_living_process) {
            return Ok(true);
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
