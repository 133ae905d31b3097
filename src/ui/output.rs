//! Where a result goes. A file appears whole or not at all, and a closed pipe is no error.

use std::ffi::CString;
use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Result, anyhow};
use fdr_reader::Error;

/// The mode of a file that anyone may read, before the umask.
const SHARED: u32 = 0o666;
/// The mode of a log.
const PRIVATE: u32 = 0o600;

/// Whether `path` stands for standard output.
pub fn is_stdout(path: Option<&Path>) -> bool {
    path.is_none_or(|path| path == "-" || path == "/dev/stdout")
}

/// The file that `path` names, unless it stands for standard output.
pub fn file(path: Option<&Path>) -> Option<&Path> {
    if is_stdout(path) { None } else { path }
}

/// Gives what `fill` writes to the file at `path`, or to stdout. A closed pipe gives the default.
pub fn write<T: Default>(
    path: Option<&Path>,
    fill: impl FnOnce(&mut dyn Write) -> fdr_reader::Result<T>,
) -> Result<T> {
    deliver(path, SHARED, fill)
}

/// As [`write()`], for a log, which only its owner may read.
pub fn write_log(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> fdr_reader::Result<()>,
) -> Result<()> {
    deliver(Some(path), PRIVATE, fill)
}

/// Writes the file `name`, whose path has no `..`, and makes the directories for it. A log has chosen the name, so
/// no symbolic link under `directory` is followed.
pub fn write_under(directory: &Path, name: &Path, bytes: &[u8]) -> Result<()> {
    let path = directory.join(name);
    for part in name.ancestors().filter(|part| *part != "") {
        let part = directory.join(part);
        anyhow::ensure!(
            !part.is_symlink(),
            "{} is a symbolic link; give -o a new directory",
            part.display()
        );
    }
    let parent = path.parent().unwrap_or(directory);
    std::fs::create_dir_all(parent)
        .map_err(|cause| anyhow!("cannot make {}: {cause}", parent.display()))?;
    write(Some(&path), |out| Ok(out.write_all(bytes)?))
}

fn deliver<T: Default>(
    path: Option<&Path>,
    mode: u32,
    fill: impl FnOnce(&mut dyn Write) -> fdr_reader::Result<T>,
) -> Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(256 << 10, out);
        let value = fill(&mut out)?;
        out.flush()?;
        Ok(value)
    };
    let path = file(path);
    let result = match path {
        None => buffered(&mut io::stdout().lock()),
        Some(path) if path.metadata().is_ok_and(|found| !found.is_file()) => {
            File::create(path).map_err(Error::from).and_then(|mut device| buffered(&mut device))
        }
        Some(path) => replace(&path.canonicalize().unwrap_or(path.to_owned()), mode, buffered),
    };
    match result {
        Ok(value) => Ok(value),
        Err(Error::Write(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(T::default()),
        Err(Error::Write(cause)) => {
            let name = path.unwrap_or("the output".as_ref()).display();
            Err(anyhow!("cannot write {name}: {cause}"))
        }
        Err(other) => Err(other.into()),
    }
}

/// Fills a new file and then moves it to `path`.
fn replace<T>(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut dyn Write) -> fdr_reader::Result<T>,
) -> fdr_reader::Result<T> {
    let directory = path.parent().filter(|parent| *parent != "").unwrap_or(".".as_ref());
    directory.metadata()?;
    let mut temporary = tempfile::Builder::new();
    temporary.prefix(".fdr-").permissions(Permissions::from_mode(mode));
    // A file that has no name yet leaves nothing behind even if this process is killed.
    let nameless =
        OpenOptions::new().write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(directory);
    let value;
    let named;
    if let Ok(mut file) = nameless
        && Path::new("/proc/self/fd").is_dir()
    {
        value = fill(&mut file)?;
        named = temporary.make_in(directory, |name| link(&file, name))?.into_temp_path();
    } else {
        let mut file = temporary.tempfile_in(directory)?;
        value = fill(file.as_file_mut())?;
        named = file.into_temp_path();
    }
    named.persist(path).map_err(io::Error::from)?;
    Ok(value)
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let to = CString::new(name.as_os_str().as_bytes())?;
    let here = libc::AT_FDCWD;
    // SAFETY: both strings end in a zero and outlive the call.
    let status =
        unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Refuses to fill a terminal with what only a program can read.
pub fn refuse_terminal(path: Option<&Path>) -> Result<()> {
    let terminal = is_stdout(path) && io::IsTerminal::is_terminal(&io::stdout());
    anyhow::ensure!(!terminal, "this format is not for a terminal; give -o FILE");
    Ok(())
}
