//! A path as the output.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::kind::{Opened, Opener, Output};
use super::pattern::{Naming, Pattern};
use super::save::{self, Draft};
use super::{inherit, memory};
use crate::config::Config;
use crate::error::{Context, Error};
use crate::log::Log;
use crate::log::copy::{self, Excerpt};
use crate::sys::FileId;

/// The output of `FDR_OPTIONS` that names none. Forked children share it, in spite of its `%p`.
pub const DEFAULT_OUTPUT: &str = "./%e.%p.fdr";

/// A file that dumps replace, or that is the live log.
pub struct File {
    pattern: Pattern,
    path: PathBuf,
    is_continuous: bool,
}

/// Where the ring of a recording to `path` is, unless the recording is continuous.
pub fn live_path(path: &Path) -> PathBuf {
    let mut live = path.as_os_str().to_owned();
    live.push(".live");
    live.into()
}

/// Makes the live log for a path, or joins the one there if it is this process tree's.
pub(super) fn open(
    pattern: Pattern,
    config: &Config,
    naming: &Naming,
    opener: Opener,
) -> Result<Opened, Error> {
    let is_per_process = pattern.has_pid() && config.output.as_deref() != Some(DEFAULT_OUTPUT);
    let is_continuous =
        (opener == Opener::Supervisor || pattern.is_continuous()) && !config.in_memory;
    let mut file = File { is_continuous, ..File::for_dumps(pattern, naming) };
    let doing = format!("record to {}", file.path.display());
    save::check_replaceable(&file.path).cannot(&doing)?;
    if let (Ok(log), Ok(program)) = (FileId::at(&file.path), FileId::at(&naming.executable))
        && log == program
    {
        return Err(io::Error::other("that is the program; the option names the log"))
            .cannot(&doing);
    }

    let mut joined = false;
    let log = if config.in_memory {
        memory::create(config, naming, opener)?
    } else if opener == Opener::Environment
        && let Some(log) = inherit::join_relatives(&file.live_path())
    {
        joined = true;
        log
    } else {
        file.create_log(config, naming).cannot(&doing)?
    };
    Ok(Opened { log, output: Some(Box::new(file)), joined, is_per_process })
}

/// `run.4711.fdr` for `run.fdr`.
fn with_pid(path: &Path, pid: u32) -> PathBuf {
    let mut extension = OsString::from(pid.to_string());
    if let Some(own) = path.extension() {
        extension.push(".");
        extension.push(own);
    }
    path.with_extension(extension)
}

impl File {
    pub(super) fn for_dumps(pattern: Pattern, naming: &Naming) -> File {
        File { path: pattern.expand(naming), pattern, is_continuous: false }
    }

    fn live_path(&self) -> PathBuf {
        if self.is_continuous { self.path.clone() } else { live_path(&self.path) }
    }

    /// If another recording has the path, this one takes a path of its own.
    fn create_log(&mut self, config: &Config, naming: &Naming) -> io::Result<Log> {
        let mut draft = Draft::beside(&self.path)?;
        let log = Log::create(Some(draft.as_raw_fd()), config)?;
        match draft.put_at(&self.live_path(), None) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                let other = with_pid(&self.path, naming.pid);
                log.notices().add(format_args!(
                    "{} is in use by another recording, so this one goes to {}",
                    self.path.display(),
                    other.display()
                ));
                self.path = other;
                draft.put_at(&self.live_path(), None)?;
            }
            result => result?,
        }
        log.backing.set_path(&self.live_path());
        Ok(log)
    }
}

impl Output for File {
    fn is_continuous(&self) -> bool {
        self.is_continuous
    }

    fn path(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    fn renewed(&self) -> Option<Box<dyn Output>> {
        Some(Box::new(File::for_dumps(self.pattern.clone(), &Naming::this_process())))
    }

    fn dump(&self, log: &Log) -> Result<(), Error> {
        if self.is_continuous {
            return Ok(());
        }
        save::to(&self.path, |out| copy::write(log, &Excerpt::default(), out))
    }

    fn finish(&self, log: &Log) -> Result<(), Error> {
        let live = log.backing.path().filter(|live| log.backing.is_at(live));
        if self.is_continuous && live.is_none() {
            // The user has moved or removed the log. Where it is now, it is whole as it stands.
            return Ok(());
        }
        let doing = format!("write {}", self.path.display());
        if let Some(live) = live
            && live.parent() == self.path.parent()
            && copy::close_in_place(log).cannot(&doing)?
        {
            return std::fs::rename(live, &self.path).cannot(&doing);
        }
        let fill = |out: &mut dyn io::Write| copy::write(log, &Excerpt::default(), out);
        let written = save::replace(&self.path, log.backing.id(), fill);
        // A live log is as readable as a closed one, so a failure here loses nothing.
        if self.is_continuous { Ok(()) } else { written.cannot(&doing) }
    }
}
