//! Looks at the program that a child is about to run.

use std::ffi::{CStr, OsStr};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fdr_writer::interface::system::{Descriptor, call, pid, raw};
use rustix::fs::{FileType, Mode};
use rustix::io::FdFlags;

use super::list::{self, entries, environ};
use crate::analysis::program::Program;
use crate::image;

/// A program as the caller names it.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Path(&'a CStr),
    /// To be looked up in `PATH`, unless it has a slash.
    Name(&'a CStr),
    /// A path from an open directory, or with an empty path the open file itself.
    At(i32, &'a CStr),
}

fn as_path(text: &CStr) -> &Path {
    OsStr::from_bytes(text.to_bytes()).as_ref()
}

impl Target<'_> {
    /// The text that the caller gave.
    pub fn name(&self) -> &Path {
        let (Target::Path(text) | Target::Name(text) | Target::At(_, text)) = self;
        as_path(text)
    }

    fn path(self) -> Option<PathBuf> {
        match self {
            Target::Name(name) if !name.to_bytes().contains(&b'/') => {
                // SAFETY: the C library keeps a list there, which `execvp` is about to read too.
                let search = list::value(unsafe { entries(environ) }, "PATH");
                std::env::split_paths(OsStr::from_bytes(search.unwrap_or(b"/bin:/usr/bin")))
                    .map(|directory| directory.join(self.name()))
                    .find(|path| mode_if_runnable(path).is_some())
            }
            Target::At(descriptor, path) if descriptor != libc::AT_FDCWD => {
                let open = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
                Some(if path.is_empty() { open } else { open.join(self.name()) })
            }
            _ => Some(self.name().into()),
        }
    }

    /// Nothing if no such program can be run from here.
    pub fn examine(self) -> Option<Examined> {
        let path = self.path()?;
        let is_set_id = mode_if_runnable(&path)?.intersects(Mode::SUID | Mode::SGID);
        let capabilities = || rustix::fs::getxattr(&path, c"security.capability", &mut [0_u8; 0]);
        let is_privileged = is_set_id || call(capabilities).is_ok();
        let mut program = Program::default();
        if let Ok(file) = Descriptor::open_to_read(&path) {
            if let Ok(bytes) = image::map(&file) {
                program = Program::of(&bytes);
            }
            close_keeping_locks(file);
        }
        Some(Examined { path, program, is_privileged })
    }
}

pub struct Examined {
    pub path: PathBuf,
    pub program: Program,
    /// Whether it is setuid or setgid, or has capabilities.
    pub is_privileged: bool,
}

fn mode_if_runnable(path: &Path) -> Option<Mode> {
    let mode = call(|| rustix::fs::stat(path)).ok()?.st_mode;
    let is_runnable = FileType::from_raw_mode(mode).is_file() && mode & 0o111 != 0;
    is_runnable.then(|| Mode::from_raw_mode(mode))
}

/// Closing any descriptor of a file drops the `fcntl` locks that the process has on it. If it has one, as
/// a script that locks itself does, ours stays open for good.
fn close_keeping_locks(file: Descriptor) {
    let kind = libc::F_WRLCK as _;
    let mut lock = libc::flock { l_type: kind, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    let arguments = [file.as_raw_fd() as usize, libc::F_OFD_GETLK as usize, &raw mut lock as usize];
    // SAFETY: the kernel reads and writes `lock`.
    if unsafe { raw(libc::SYS_fcntl, arguments) }.is_ok() && lock.l_pid as u32 == pid() {
        // If this fails, nothing can save the lock.
        let _ = call(|| rustix::io::fcntl_setfd(&file, FdFlags::empty()));
        file.leak();
    }
}
