//! The file that an XRay log goes to. It is opened for each write, so the program sees no descriptor.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fdr_writer::interface::system;

use super::options;
use super::report::report_if_verbose;
use crate::environment::list::text;

/// `xray_logfile_base`, the last part of `argv[0]`, a dot and six random characters.
fn new_name() -> PathBuf {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    unsafe extern "C" {
        static program_invocation_short_name: *const std::ffi::c_char;
    }
    let base = options::global().text("xray_logfile_base").unwrap_or(b"xray-log.");
    // SAFETY: the C library points this at a C string before any constructor runs.
    let program = unsafe { text(program_invocation_short_name) }.unwrap_or(c"(unknown)");
    // A forked child has its parent's keys.
    let random = RandomState::new().hash_one(system::pid()).to_le_bytes();
    let suffix = random.map(|byte| ALPHABET[usize::from(byte) % ALPHABET.len()]);
    std::ffi::OsString::from_vec([base, program.to_bytes(), b".", &suffix[..6]].concat()).into()
}

/// Makes a new log that holds `header`, and gives its absolute path. Says why if it cannot.
pub fn create(header: &[u8]) -> Option<PathBuf> {
    let attempt = |name: &Path| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(name)?;
        system::without_io_signals(|| file.write_all(header))?;
        std::path::absolute(name)
    };
    loop {
        let name = new_name();
        match attempt(&name) {
            Ok(path) => {
                report_if_verbose(format_args!("XRay: Log file in '{}'", name.display()));
                return Some(path);
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => {
                let name = name.display();
                system::warn(format_args!(
                    "cannot make the XRay log {name}: {error}; check xray_logfile_base"
                ));
                return None;
            }
        }
    }
}

/// Lets `fill` append to a log. Says whether it all got there, and why if not.
pub fn append(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> bool {
    let written =
        system::without_io_signals(|| fill(&mut OpenOptions::new().append(true).open(path)?));
    if let Err(error) = &written {
        system::warn(format_args!("cannot write the XRay log {}: {error}", path.display()));
    }
    written.is_ok()
}

/// The output pattern of a continuous recording at `path`.
pub fn continuous(path: &Path) -> PathBuf {
    let parts: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
    OsStr::from_bytes(&[&parts.join(&b"%%"[..]), &b"%c"[..]].concat()).into()
}
