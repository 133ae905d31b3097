//! Makes a file under another name, and renames it into place.
//!
//! So a reader never sees half of one, a file that someone has mapped is never cut, and a symbolic link
//! is replaced, not followed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::FlockOperation;

use rustix::fs::{CWD, RenameFlags};

use crate::error::{Context, Error};
use crate::sys::{self, Descriptor, FileId, clock, wait};

/// Writes a file, which appears whole or not at all. Makes its directory if need be.
pub fn to<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> Result<T, Error> {
    replace(path, None, fill).cannot(format_args!("write {}", path.display()))
}

/// The same, where the file may be the live log `ours`.
pub(super) fn replace<T>(
    path: &Path,
    ours: Option<FileId>,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    check_replaceable(path)?;
    let mut draft = Draft::beside(path)?;
    let value = sys::without_io_signals(|| fill(&mut draft.file))?;
    draft.put_at(path, ours)?;
    Ok(value)
}

/// A rename would put a file in the place of `/dev/null` as readily as of an old log.
pub(super) fn check_replaceable(path: &Path) -> io::Result<()> {
    const DEVICES: [&str; 3] = ["/dev", "/dev/fd", "/proc/self/fd"];
    let is_special =
        fs::symlink_metadata(path).is_ok_and(|file| !file.is_file() && !file.is_symlink());
    let is_device = path.parent().is_some_and(|parent| DEVICES.map(Path::new).contains(&parent));
    if is_special || is_device || path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(io::Error::other(
            "it is not a regular file; name a file, or an open descriptor as fd:N",
        ));
    }
    Ok(())
}

/// A new file of mode 0600 under a temporary name, removed unless it is put in place.
pub(super) struct Draft {
    file: File,
    temporary: PathBuf,
    is_placed: bool,
}

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Draft> {
        // Only has to be unique.
        static DRAFTS: AtomicU32 = AtomicU32::new(0);
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = parent.unwrap_or(".".as_ref());
        fs::create_dir_all(directory)?;
        let number = DRAFTS.fetch_add(1, Relaxed);
        let now = clock::read(libc::CLOCK_MONOTONIC).0;
        let temporary = directory.join(format!(".fdr-{}-{number}-{now:x}", sys::pid()));
        let mut options = File::options();
        let file = options.read(true).write(true).mode(0o600).create_new(true).open(&temporary)?;
        let mut draft = Draft { file, temporary, is_placed: false };
        // The program's own descriptors should get the numbers that they would get without us.
        draft.file = Descriptor::copy_of(draft.file.as_raw_fd())?.into_file();
        Ok(draft)
    }

    /// Renames the file to `path`, unless a recording other than `ours` is live there.
    pub fn put_at(&mut self, path: &Path, ours: Option<FileId>) -> io::Result<()> {
        for _ in 0..5 {
            self.is_placed = self.try_to_put_at(path, ours)?;
            if self.is_placed {
                return Ok(());
            }
            wait::sleep(Duration::from_millis(1));
        }
        Err(io::Error::new(io::ErrorKind::ResourceBusy, "a recording is running there"))
    }

    fn try_to_put_at(&self, path: &Path, ours: Option<FileId>) -> io::Result<bool> {
        let rename =
            || rustix::fs::renameat_with(CWD, &self.temporary, CWD, path, RenameFlags::NOREPLACE);
        if sys::call(rename).is_ok() {
            return Ok(true);
        }
        // Holding the old file's lock keeps another recorder from replacing it at the same time.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let old = File::options().read(true).custom_flags(flags).open(path);
        if let Ok(old) = &old {
            let id = FileId::of(old.as_raw_fd()).ok();
            let lock =
                || sys::call(|| rustix::fs::flock(old, FlockOperation::NonBlockingLockExclusive));
            let is_live =
                id != ours && lock().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            if is_live || id != FileId::at(path).ok() {
                return Ok(false);
            }
        }
        fs::rename(&self.temporary, path)?;
        Ok(true)
    }
}

impl AsRawFd for Draft {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_placed {
            // The error that brought us here is the one to report.
            let _ = fs::remove_file(&self.temporary);
        }
    }
}
