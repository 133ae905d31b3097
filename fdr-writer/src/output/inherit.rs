//! How a program that was started by `exec` finds the log of its process tree.
//!
//! Under `fdr record` the environment has `FDR_LOG`: an inherited descriptor, the file's identity, and its
//! path for programs that close descriptors. The descriptor also keeps the log locked while a process
//! that records nothing, such as a shell, may yet start one that does.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::FlockOperation;
use rustix::io::FdFlags;

use crate::log::Log;
use crate::sys::{self, Descriptor, FileId, identity};

/// The environment variable that leads to the log.
pub const LOG_VARIABLE: &str = "FDR_LOG";
/// The one that asks for a recording without a supervisor.
pub const OPTIONS_VARIABLE: &str = "FDR_OPTIONS";

fn ended() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "its recording has ended")
}

/// Opens and locks the live log at `path` for a program that the caller is about to `exec`, and
/// gives the value of [`LOG_VARIABLE`] for it.
pub fn pass_on(path: &Path) -> io::Result<OsString> {
    let file = Descriptor::copy_of(Descriptor::open(path)?.as_raw_fd())?;
    file.flock(FlockOperation::LockShared)?;
    let id = FileId::of(file.as_raw_fd())?;
    sys::call(|| rustix::io::fcntl_setfd(&file, FdFlags::empty()))?;
    Ok(value(file.leak(), id, path))
}

/// The value of [`LOG_VARIABLE`] for a log that is open at `descriptor`, or -1.
pub fn value(descriptor: RawFd, FileId { device, inode }: FileId, path: &Path) -> OsString {
    let mut value = OsString::from(format!("{}:{device}:{inode}:", descriptor as u32));
    value.push(path);
    value
}

fn parse(value: &OsStr) -> Option<(RawFd, FileId, &Path)> {
    let mut fields = value.as_bytes().splitn(4, |&byte| byte == b':');
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
    let descriptor = number()? as RawFd;
    let id = FileId { device: number()?, inode: number()? };
    Some((descriptor, id, OsStr::from_bytes(fields.next()?).as_ref()))
}

/// Joins the log that a value of [`LOG_VARIABLE`] leads to. One that has ended is not found.
pub fn join_supervised(value: &OsStr) -> io::Result<Log> {
    join_through(value, None)
}

/// The same, through `sent` in place of the descriptor that the value names.
pub fn join_through(value: &OsStr, sent: Option<Descriptor>) -> io::Result<Log> {
    let Some((named, id, path)) = parse(value) else {
        return Err(io::Error::other(format!("{LOG_VARIABLE} is not as `fdr record` sets it")));
    };
    let inherited = sent.as_ref().map_or(named, AsRawFd::as_raw_fd);
    let file = if FileId::of(inherited).is_ok_and(|found| found == id) {
        Descriptor::copy_of(inherited)?
    } else {
        Descriptor::open(path)?
    };
    if FileId::of(file.as_raw_fd())? != id {
        return Err(ended());
    }
    join(&file, path)
}

fn join(file: &Descriptor, path: &Path) -> io::Result<Log> {
    // Whoever holds the lock alone is testing it, or closing the log, and neither takes long.
    file.flock(FlockOperation::LockShared)?;
    let log = Log::attach(file.as_raw_fd())?;
    // The lock orders this with the store in `ending::is_last`.
    if log.control().closed.load(Relaxed) != 0 {
        return Err(ended());
    }
    log.control().is_shared.store(1, Relaxed);
    log.backing.set_path(path);
    Ok(log)
}

/// Joins the live log at `path` if this process, before its `exec`, or an ancestor records into it.
pub(super) fn join_relatives(path: &Path) -> Option<Log> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let file = Descriptor::open(path).ok()?;
    let living: Vec<u32> = Log::attach(file.as_raw_fd()).ok()?.seats().living_processes().collect();
    if !identity::ancestry().any(|pid| living.contains(&pid)) {
        return None;
    }
    join(&file, path).ok()
}
