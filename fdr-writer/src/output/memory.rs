//! A live log that touches no file system.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use fdr_core::header::Mode;

use super::Opener;
use super::pattern::Naming;
use crate::Error;
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::sys::sys;

/// The name of a process's memfd.
pub fn name(naming: &Naming) -> String {
    format!("fdr.{}", naming.pid)
}

/// Makes a log in a memfd that nobody can shrink, so that whoever maps it is safe from `SIGBUS`.
pub fn in_memfd(config: &Config, naming: &Naming) -> std::io::Result<Log> {
    let name = CString::new(name(naming))?;
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the kernel reads a C string, and gives a descriptor that nobody else owns.
    let file = unsafe {
        OwnedFd::from_raw_fd(sys::call(
            libc::SYS_memfd_create,
            [name.as_ptr() as usize, flags as usize],
        )? as _)
    };
    let log = Log::create(Some(file.as_raw_fd()), config)?;
    // SAFETY: takes only numbers.
    let sealed = unsafe {
        sys::call(
            libc::SYS_fcntl,
            [file.as_raw_fd() as usize, libc::F_ADD_SEALS as usize, libc::F_SEAL_SHRINK as usize],
        )
    };
    sealed?;
    log.backing.use_proc_path();
    Ok(log)
}

/// Makes a log in a file of shared memory that has no name.
fn in_unnamed_file(config: &Config) -> std::io::Result<Log> {
    let mut options = std::fs::File::options();
    let file = options
        .read(true)
        .write(true)
        .mode(0o600)
        .custom_flags(libc::O_TMPFILE)
        .open("/dev/shm")?;
    let log = Log::create(Some(file.as_raw_fd()), config)?;
    log.backing.use_proc_path();
    Ok(log)
}

/// Makes a log in a memfd or, where a sandbox or a limit on file size forbids that, in plain memory.
///
/// Plain memory will not do for a stream, or for `fdr record`, which has to pass the log through `exec`.
pub fn create(config: &Config, naming: &Naming, opener: Opener) -> Result<Log, Error> {
    let plain = || Log::create(None, config);
    let log = if config.mode == Mode::Stream || opener == Opener::Supervisor {
        in_memfd(config, naming).or_else(|error| in_unnamed_file(config).map_err(|_| error))
    } else if sys::limit(libc::RLIMIT_FSIZE as _) == u64::MAX {
        in_memfd(config, naming).or_else(|_| plain())
    } else {
        plain()
    };
    log.cannot("make a ring in memory")
}
