//! Where a recording lives and where it ends up. Each kind of place has a file of its own.

pub mod collector;
mod descriptor;
pub mod file;
pub mod inherit;
mod memory;
pub mod pattern;
pub mod service;

pub use self::inherit as ticket;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::pattern::{Naming, Pattern};
use crate::config::Config;
use crate::log::Log;
use crate::{Error, ErrorKind};

/// The output of a recording.
pub trait Sink: Send + Sync {
    /// Whether the live log is the output itself, so that a dump has nothing to do.
    fn is_continuous(&self) -> bool;

    /// Its file, if it is one.
    fn path(&self) -> Option<PathBuf> {
        None
    }

    /// The same output with its pattern expanded anew, if it has one.
    fn renewed(&self) -> Option<Box<dyn Sink>> {
        None
    }

    /// Writes the whole log as it stands.
    fn dump(&self, log: &Log) -> Result<(), Error>;

    /// Writes the log for the last time, when no process records into it any more.
    fn finish(&self, log: &Log) -> Result<(), Error> {
        self.dump(log)
    }
}

enum Place<'a> {
    Descriptor(&'a OsStr),
    Collector(&'a Path),
    File(Pattern),
}

fn parse(output: &OsStr) -> Result<Place<'_>, Error> {
    let after = |prefix: &[u8]| output.as_bytes().strip_prefix(prefix).map(OsStr::from_bytes);
    Ok(match (after(b"fd:"), after(b"unix:")) {
        (Some(number), _) => Place::Descriptor(number),
        (_, Some(socket)) => Place::Collector(socket.as_ref()),
        _ => Place::File(Pattern::parse(output)?),
    })
}

/// A live log with its output.
pub struct Opened {
    pub log: Log,
    pub sink: Option<Box<dyn Sink>>,
    /// Whether another process of this tree made the log.
    pub joined: bool,
    /// Whether each forked child needs a log of its own, since the path has `%p`.
    pub is_per_process: bool,
}

/// Who opens a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opener {
    /// `fdr record`, for which a file is always continuous.
    Supervisor,
    /// A process with `FDR_OPTIONS`, which it may have inherited from one that records to that path.
    Environment,
    /// A program's own call.
    Program,
}

/// Makes the live log that `config` asks for.
pub fn open(config: &Config, naming: &Naming, opener: Opener) -> Result<Opened, Error> {
    let alone = |log, sink| Opened { log, sink, joined: false, is_per_process: false };
    Ok(match config.output.as_deref().map(|output| parse(output.as_ref())).transpose()? {
        None => alone(memory::create(config, naming, opener)?, None),
        Some(Place::Descriptor(number)) => {
            let (log, sink) = descriptor::Descriptor::hold(number)?.open(config, naming, opener)?;
            alone(log, Some(Box::new(sink)))
        }
        Some(Place::Collector(socket)) => {
            alone(collector::publish(socket, config, naming)?, Some(Box::new(Elsewhere(None))))
        }
        Some(Place::File(pattern)) => file::open(pattern, config, naming, opener)?,
    })
}

/// The output as a process under `fdr record` has it: that command does all the writing.
pub fn supervised(log: &Log) -> Box<dyn Sink> {
    Box::new(Elsewhere(
        log.backing.path().filter(|path| !path.starts_with("/proc")).map(Path::to_owned),
    ))
}

/// An output that another process takes care of, at this path if it has one.
struct Elsewhere(Option<PathBuf>);

impl Sink for Elsewhere {
    fn is_continuous(&self) -> bool {
        true
    }

    fn path(&self) -> Option<PathBuf> {
        self.0.clone()
    }

    fn dump(&self, _: &Log) -> Result<(), Error> {
        Ok(())
    }
}

/// An output for the dumps of a recording that is already running.
pub fn for_dumps(output: &OsStr, naming: &Naming) -> Result<Box<dyn Sink>, Error> {
    match parse(output)? {
        Place::Descriptor(number) => Ok(Box::new(descriptor::Descriptor::hold(number)?)),
        Place::File(pattern) if !pattern.is_continuous() => {
            Ok(Box::new(file::File::for_dumps(pattern, naming)))
        }
        _ => Err(Error::new(
            ErrorKind::Options,
            format!("{output:?} is continuous, which a recording can be only from its start"),
        )),
    }
}

/// Writes a log for the last time, and removes its live file unless that is the output.
pub fn finish(log: &Log, sink: Option<&dyn Sink>) -> Result<(), Error> {
    sink.map_or(Ok(()), |sink| sink.finish(log))?;
    if !sink.is_some_and(Sink::is_continuous)
        && let Some(live_file) = log.backing.live_file()
    {
        // If it stays, it is a second copy of the log.
        let _ = std::fs::remove_file(live_file);
    }
    Ok(())
}

/// Whether the caller is alone with a log, which it has open apart from any recording of its own.
/// If so, it now holds the log's lock, and no process can join.
pub fn is_last(log: &Log) -> bool {
    let lock = |operation| {
        log.backing.open().and_then(|file| file.flock(operation | libc::LOCK_NB)).is_ok()
    };
    // A reader that tests the lock holds it for an instant.
    let again = || {
        crate::sys::sys::sleep(std::time::Duration::from_micros(200));
        lock(libc::LOCK_EX)
    };
    if !lock(libc::LOCK_EX) && !again() {
        return false;
    }
    // Between its `exec` and its joining again, a process holds no lock.
    let is_alone = log.living_processes().all(|pid| pid == crate::sys::sys::pid());
    if is_alone {
        // The lock orders this with the check in `ticket::join`.
        log.control().closed.store(1, std::sync::atomic::Ordering::Relaxed);
    } else {
        lock(libc::LOCK_SH);
    }
    is_alone
}
