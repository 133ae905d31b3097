//! How a program that was started by `exec` finds the log of its process tree.
//!
//! Under `fdr record` the environment has a *ticket*: an inherited descriptor, the file's identity,
//! and its path for programs that close descriptors. The descriptor also keeps the log locked while
//! a process that records nothing, such as a shell, may yet start one that does.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use crate::log::Log;
use crate::sys::identity;
use crate::sys::sys::{self, Descriptor, FileId};

/// The environment variable that holds the ticket.
pub const VARIABLE: &str = "FDR_LOG";

/// Opens and locks the live log at `path` for a program that the caller is about to `exec`, and
/// gives the ticket for its environment.
pub fn pass_on(path: &Path) -> io::Result<OsString> {
    let file = Descriptor::copy_of(open(path)?.as_raw_fd())?;
    file.flock(libc::LOCK_SH)?;
    let id = FileId::of(file.as_raw_fd())?;
    // SAFETY: takes only numbers.
    unsafe { sys::call(libc::SYS_fcntl, [file.as_raw_fd() as usize, libc::F_SETFD as usize, 0]) }?;
    let mut ticket = OsString::from(format!("{}:{}:{}:", file.leak(), id.device, id.inode));
    ticket.push(path);
    Ok(ticket)
}

pub(crate) fn open(path: &Path) -> io::Result<Descriptor> {
    Descriptor::open(&CString::new(path.as_os_str().as_bytes())?)
}

/// Joins the log that a ticket names.
pub(crate) fn redeem(ticket: &OsStr) -> io::Result<Log> {
    let mut fields = ticket.as_bytes().splitn(4, |&byte| byte == b':');
    let mut number = || std::str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
    let (Some(descriptor), Some(device), Some(inode), Some(path)) =
        (number(), number(), number(), fields.next())
    else {
        return Err(io::Error::other(format!("{VARIABLE} is not as `fdr record` sets it")));
    };
    let (path, id) = (Path::new(OsStr::from_bytes(path)), FileId { device, inode });
    let is_the_log = |descriptor| FileId::of(descriptor).is_ok_and(|found| found == id);
    let file = if is_the_log(descriptor as RawFd) {
        Descriptor::copy_of(descriptor as RawFd)?
    } else {
        open(path)?
    };
    if !is_the_log(file.as_raw_fd()) {
        return Err(io::Error::other("its recording has ended"));
    }
    join(&file, path)
}

fn join(file: &Descriptor, path: &Path) -> io::Result<Log> {
    // Whoever holds the lock alone is testing it, or closing the log, and neither takes long.
    file.flock(libc::LOCK_SH)?;
    let log = Log::attach(file.as_raw_fd())?;
    // The lock orders this with the store in `is_last`.
    if log.control().closed.load(Relaxed) != 0 {
        return Err(io::Error::other("its recording has ended"));
    }
    log.control().is_shared.store(1, Relaxed);
    log.backing.set_path(path);
    Ok(log)
}

/// Joins the live log at `path` if this process, before its `exec`, or an ancestor records into it.
pub(super) fn join_relatives(path: &Path) -> Option<Log> {
    std::fs::symlink_metadata(path).ok().filter(|file| file.is_file())?;
    let file = open(path).ok()?;
    let visitor = Log::attach(file.as_raw_fd()).ok()?;
    let living: Vec<u32> = visitor.living_processes().collect();
    drop(visitor);
    identity::ancestry().any(|pid| living.contains(&pid)).then(|| join(&file, path).ok())?
}
