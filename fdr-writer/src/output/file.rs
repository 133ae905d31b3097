//! A path as the output.
//!
//! A file is always made under another name and renamed into place. So a reader never sees half of
//! one, a file that someone has mapped is never cut, and a symbolic link is replaced, not followed.

use std::ffi::{CString, OsString};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::pattern::{Naming, Pattern};
use super::{Opened, Opener, Sink, memory, ticket};
use crate::Error;
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::log::copy::Part;
use crate::sys::sys::{self, Descriptor, FileId};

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
    path.with_added_extension("live")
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
    let live = |path: &Path| if is_continuous { path.to_owned() } else { live_path(path) };
    let doing = format!("record to {}", file.path.display());
    check_replaceable(&file.path).cannot(&doing)?;
    let identity = |path: &Path| FileId::at(&c_path(path).ok()?).ok();
    if identity(&file.path).is_some_and(|log| Some(log) == identity(&naming.executable)) {
        return Err(io::Error::other("that is the program; the option names the log"))
            .cannot(&doing);
    }

    let inherited = (opener == Opener::Environment && !config.in_memory)
        .then(|| ticket::join_relatives(&live(&file.path)))
        .flatten();
    let joined = inherited.is_some();
    let log = match inherited {
        Some(log) => log,
        None if config.in_memory => memory::create(config, naming, opener)?,
        None => {
            let mut draft = Draft::beside(&file.path).cannot(&doing)?;
            let log = Log::create(Some(draft.file.as_raw_fd()), config).cannot(&doing)?;
            let placed = draft.place(&live(&file.path), None).or_else(|error| {
                if error.kind() != io::ErrorKind::ResourceBusy {
                    return Err(error);
                }
                let mut extension = OsString::from(naming.pid.to_string());
                extension.extend(
                    file.path
                        .extension()
                        .into_iter()
                        .flat_map(|extension| [".".as_ref(), extension]),
                );
                let other = file.path.with_extension(extension);
                log.notice(format_args!(
                    "{} is in use by another recording, so this one goes to {}",
                    file.path.display(),
                    other.display()
                ));
                file.path = other;
                draft.place(&live(&file.path), None)
            });
            placed.cannot(&doing)?;
            log.backing.set_path(&live(&file.path));
            log
        }
    };
    Ok(Opened { log, sink: Some(Box::new(file)), joined, is_per_process })
}

impl File {
    pub fn for_dumps(pattern: Pattern, naming: &Naming) -> File {
        File { path: pattern.expand(naming), pattern, is_continuous: false }
    }
}

impl Sink for File {
    fn is_continuous(&self) -> bool {
        self.is_continuous
    }

    fn path(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    fn renewed(&self) -> Option<Box<dyn Sink>> {
        Some(Box::new(File::for_dumps(self.pattern.clone(), &Naming::this_process())))
    }

    fn dump(&self, log: &Log) -> Result<(), Error> {
        if self.is_continuous {
            Ok(())
        } else {
            save(&self.path, |out| log.write(&Part::default(), out))
        }
    }

    fn finish(&self, log: &Log) -> Result<(), Error> {
        let live = log.backing.path().filter(|live| log.backing.is_at(live));
        if self.is_continuous && live.is_none() {
            // The user has moved or removed the log. Where it is now, it is whole as it stands.
            return Ok(());
        }
        let doing = format!("write {}", self.path.display());
        let in_place = |live: &&Path| live.parent() == self.path.parent();
        if let Some(live) = live.filter(in_place)
            && log.close_in_place().cannot(&doing)?
        {
            return fs::rename(live, &self.path).cannot(&doing);
        }
        let written = replace(&self.path, log.backing.id(), |out| log.write(&Part::default(), out));
        // A live log is as readable as a packed one, so a failure here loses nothing.
        if self.is_continuous { Ok(()) } else { written.cannot(&doing) }
    }
}

/// Writes a file, which appears whole or not at all. Makes its directory if need be.
pub fn save<T>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> Result<T, Error> {
    replace(path, None, fill).cannot(format_args!("write {}", path.display()))
}

fn replace<T>(
    path: &Path,
    ours: Option<FileId>,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    check_replaceable(path)?;
    let mut draft = Draft::beside(path)?;
    let value = sys::without_io_signals(|| fill(&mut draft.file))?;
    draft.place(path, ours).map(|()| value)
}

/// A rename would put a file in the place of `/dev/null` as readily as of an old log.
fn check_replaceable(path: &Path) -> io::Result<()> {
    let is_special =
        fs::symlink_metadata(path).is_ok_and(|file| !file.is_file() && !file.is_symlink());
    let is_device = path.parent().is_some_and(|parent| {
        ["/dev", "/dev/fd", "/proc/self/fd"].iter().any(|devices| parent == Path::new(devices))
    });
    if is_special || is_device || path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(io::Error::other(
            "it is not a regular file; name a file, or an open descriptor as fd:N",
        ));
    }
    Ok(())
}

/// A new file of mode 0600 under a temporary name, removed unless it is placed.
struct Draft {
    file: fs::File,
    temporary: PathBuf,
    is_named: bool,
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Draft> {
        // Only has to be unique.
        static DRAFTS: AtomicU32 = AtomicU32::new(0);
        let directory =
            path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
        fs::create_dir_all(directory)?;
        let unique =
            (sys::pid(), DRAFTS.fetch_add(1, Relaxed), sys::read_clock(libc::CLOCK_MONOTONIC));
        let temporary = directory.join(format!(".fdr-{}-{}-{:x}", unique.0, unique.1, unique.2));
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).mode(0o600).create_new(true).open(&temporary)?;
        let mut draft = Draft { file, temporary, is_named: true };
        // The program's own descriptors should get the numbers that they would get without us.
        draft.file = Descriptor::copy_of(draft.file.as_raw_fd())?.into_file();
        Ok(draft)
    }

    /// Renames the file to `path`, unless a recording other than `ours` is live there.
    fn place(&mut self, path: &Path, ours: Option<FileId>) -> io::Result<()> {
        let (from, to) = (c_path(&self.temporary)?, c_path(path)?);
        let here = libc::AT_FDCWD as usize;
        for _ in 0..5 {
            let arguments = [
                here,
                from.as_ptr() as usize,
                here,
                to.as_ptr() as usize,
                libc::RENAME_NOREPLACE as usize,
            ];
            // SAFETY: the kernel reads two C strings.
            if unsafe { sys::call(libc::SYS_renameat2, arguments) }.is_ok() {
                self.is_named = false;
                return Ok(());
            }
            // Holding the old file's lock keeps another recorder from replacing it at the same time.
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let old = OpenOptions::new().read(true).custom_flags(flags).open(path);
            let is_free = |old: &fs::File| {
                let id = FileId::of(old.as_raw_fd()).ok();
                (id == ours || !matches!(old.try_lock(), Err(fs::TryLockError::WouldBlock)))
                    && id == FileId::at(&to).ok()
            };
            if old.as_ref().ok().is_none_or(is_free) {
                fs::rename(&self.temporary, path)?;
                self.is_named = false;
                return Ok(());
            }
            sys::sleep(Duration::from_millis(1));
        }
        Err(io::Error::new(io::ErrorKind::ResourceBusy, "a recording is running there"))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.is_named {
            // The error that brought us here is the one to report.
            let _ = fs::remove_file(&self.temporary);
        }
    }
}
