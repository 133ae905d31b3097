//! A live log that touches no file system.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use fdr_core::header::Mode;

use super::pattern::Naming;
use crate::Error;
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::os::sys;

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
    sealed.inspect_err(|_| log.retire())?;
    log.backing.use_proc_path();
    Ok(log)
}

/// Makes a log in a memfd or, where a sandbox or a limit on file size forbids that, in plain memory.
pub fn create(config: &Config, naming: &Naming) -> Result<Log, Error> {
    let needs_file = config.mode == Mode::Stream;
    let may_use_file = needs_file || sys::limit(libc::RLIMIT_FSIZE as _) == u64::MAX;
    match may_use_file.then(|| in_memfd(config, naming)) {
        Some(log) if log.is_ok() || needs_file => log,
        _ => Log::create(None, config),
    }
    .cannot("make a ring in memory")
}
