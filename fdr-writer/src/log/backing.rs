//! How a process finds the log's file again, to grow it.
//!
//! A program may close any descriptor and reuse its number, so the one kept here is never trusted:
//! each use copies it and checks that the copy leads to the log, and otherwise opens the path.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::io::Errno;

use crate::sys::{self, Descriptor, FileId};

/// A file that was open at a descriptor, and may have a path.
#[derive(Debug)]
pub struct Backing {
    /// Orders nothing: the number is checked on each use.
    descriptor: AtomicI32,
    path: OnceLock<CString>,
    id: Option<FileId>,
}

impl Backing {
    /// For anonymous memory.
    pub fn none() -> Backing {
        Backing { descriptor: AtomicI32::new(-1), path: OnceLock::new(), id: None }
    }

    /// Keeps a high-numbered copy of `descriptor`.
    pub fn hold(descriptor: RawFd) -> io::Result<Backing> {
        let id = Some(FileId::of(descriptor)?);
        let copy = Descriptor::copy_of(descriptor)?.leak();
        Ok(Backing { descriptor: AtomicI32::new(copy), path: OnceLock::new(), id })
    }

    /// The number of the descriptor, if there is one.
    pub fn number(&self) -> Option<RawFd> {
        Some(self.descriptor.load(Relaxed)).filter(|&number| number >= 0)
    }

    /// For the same number in another thread's table of descriptors.
    pub fn alias(&self) -> Backing {
        let descriptor = AtomicI32::new(self.descriptor.load(Relaxed));
        Backing { descriptor, path: OnceLock::new(), id: self.id }
    }

    /// Says where the file is.
    pub fn set_path(&self, path: &Path) {
        if let Ok(path) = CString::new(path.as_os_str().as_bytes()) {
            self.path.get_or_init(|| path);
        }
    }

    /// For a file without a name: lets other processes find it through this one, while it lives.
    pub fn use_proc_path(&self) {
        let path = format!("/proc/{}/fd/{}", sys::pid(), self.descriptor.load(Relaxed));
        self.set_path(path.as_ref());
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.get().map(|path| Path::new(OsStr::from_bytes(path.as_bytes())))
    }

    /// The path, if the file has a name of its own and is still there.
    pub fn live_file(&self) -> Option<&Path> {
        self.path().filter(|path| !path.starts_with("/proc") && self.is_at(path))
    }

    /// Which file it is. Anonymous memory is none.
    pub fn id(&self) -> Option<FileId> {
        self.id
    }

    /// Whether `path` leads to the file.
    pub fn is_at(&self, path: &Path) -> bool {
        self.is(FileId::at(path))
    }

    fn is(&self, found: io::Result<FileId>) -> bool {
        found.is_ok_and(|found| Some(found) == self.id)
    }

    fn checked(&self, opened: io::Result<Descriptor>) -> io::Result<Descriptor> {
        let file = opened?;
        if !self.is(FileId::of(file.as_raw_fd())) {
            return Err(Errno::STALE.into());
        }
        Ok(file)
    }

    /// A descriptor of the file, for one use. Signal-safe.
    pub fn open(&self) -> io::Result<Descriptor> {
        // Closing a copy of the program's own file would drop its `fcntl` locks, so look first.
        let held = self.descriptor.load(Relaxed);
        if self.is(FileId::of(held))
            && let Ok(copy) = self.checked(Descriptor::copy_of(held))
        {
            return Ok(copy);
        }
        self.open_path()
    }

    fn open_path(&self) -> io::Result<Descriptor> {
        let path = self.path.get().ok_or(Errno::BADF)?;
        self.checked(Descriptor::open(path.as_c_str()))
    }

    /// The file opened anew, so that its `flock` is apart from the one that this process holds.
    pub fn open_apart(&self) -> io::Result<Descriptor> {
        self.open_path().or_else(|_| {
            let copy = self.open()?;
            self.checked(Descriptor::open(&format!("/proc/self/fd/{}", copy.as_raw_fd())))
        })
    }

    /// Closes the descriptor, unless the program has.
    pub fn close(&self) {
        let held = self.descriptor.swap(-1, Relaxed);
        if self.is(FileId::of(held)) {
            // SAFETY: the descriptor is open on our file, so it is the one that `hold` made.
            drop(unsafe { Descriptor::from_raw_fd(held) });
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        self.close();
    }
}
