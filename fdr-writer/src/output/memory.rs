//! A live log that touches no file system.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use fdr_core::header::Mode;
use rustix::fs::{MemfdFlags, SealFlags};

use super::kind::Opener;
use super::pattern::Naming;
use crate::config::Config;
use crate::error::{Context, Error};
use crate::log::Log;
use crate::sys;

/// The name of a process's memfd.
pub fn name(naming: &Naming) -> String {
    format!("fdr.{}", naming.pid)
}

/// Makes a log in a memfd that nobody can shrink, so that whoever maps it is safe from `SIGBUS`.
pub fn in_memfd(config: &Config, naming: &Naming) -> io::Result<Log> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = sys::call(|| rustix::fs::memfd_create(name(naming), flags))?;
    let log = Log::create(Some(file.as_raw_fd()), config)?;
    sys::call(|| rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK))?;
    log.backing.use_proc_path();
    Ok(log)
}

/// Makes a log in a file of shared memory that has no name.
fn in_unnamed_file(config: &Config) -> io::Result<Log> {
    let mut options = std::fs::File::options();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
    let file = options.open("/dev/shm")?;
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
