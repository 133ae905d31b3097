//! The program's file: where it is, why it cannot run, and why nothing in it was recorded.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fdr_writer::interface::sources::Patching;
use fdr_writer::interface::system::warn;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

/// A program that cannot be started.
pub struct Unrunnable(pub OsString, pub io::Error);

impl Unrunnable {
    /// Says why, and gives a shell's exit status for that.
    pub fn report(self) -> u8 {
        let Unrunnable(name, error) = self;
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let mut message = format!("cannot run {}: {error}", name.display());
        if is_missing && !is_path(&name) && Path::new(&name).is_file() {
            message += &format!("; for the file here, write ./{}", name.display());
        }
        if is_missing && name.as_bytes().contains(&b'*') {
            message += "; a glob for --patch follows an equals sign";
        }
        warn(message);
        if is_missing { 127 } else { 126 }
    }
}

fn is_path(name: &OsStr) -> bool {
    name.as_bytes().contains(&b'/')
}

fn runnable(path: PathBuf) -> io::Result<PathBuf> {
    access(&path, AccessFlags::X_OK)?;
    if path.is_dir() { Err(Errno::EISDIR.into()) } else { Ok(path) }
}

/// The file that `execvp` would run.
pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    if is_path(name) {
        return runnable(name.into());
    }
    let directories = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&directories)
        .find_map(|directory| runnable(directory.join(name)).ok())
        .ok_or_else(|| Errno::ENOENT.into())
}

pub fn cannot_be_patched(path: &Path) -> bool {
    std::fs::read(path).is_ok_and(|file| fdr_patch::detour_obstacle(&file).is_some())
}

/// Why no function was recorded, and the cure.
pub fn why_unrecorded(path: &Path, patching: &Patching) -> String {
    let program = path.display();
    if path.metadata().is_ok_and(|file| file.mode() & 0o6000 != 0) {
        return format!(
            "{program} is setuid or setgid, so it ignores the environment; have it call fdr_init itself"
        );
    }
    let file = std::fs::read(path).unwrap_or_default();
    let is_instrumented = fdr_patch::inspect(&file)
        .is_ok_and(|found| found.sled_functions + found.hooked_functions > 0);
    if is_instrumented {
        format!(
            "{program} is instrumented, but did not load libfdr; if it is static, link it with `fdr cc`"
        )
    } else if patching.is_empty() {
        format!(
            "neither {program} nor anything that it ran is instrumented; add --patch to record it as it is, \
             or build C and C++ with `fdr cc`, and Rust with `fdr cargo` or #[fdr_writer::instrument] \
             (`fdr info FILE` checks one)"
        )
    } else if let Some(obstacle) = fdr_patch::detour_obstacle(&file) {
        format!("{program} cannot be patched: {obstacle}")
    } else if patching.executable {
        format!("{program} did not load libfdr, which needs glibc, or could not be patched")
    } else {
        format!(
            "no library of {program} that --patch=GLOB matches could be patched; a glob matches a whole \
             file name, as 'libz*' does, and a plain --patch takes the executable"
        )
    }
}
