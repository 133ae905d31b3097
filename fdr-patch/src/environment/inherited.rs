//! How this process came to be recorded.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use fdr_writer::interface::sources::{self, LOG_VARIABLE, OPTIONS_VARIABLE};
use fdr_writer::interface::system::setting;

use super::list::{entries, environ, split};
use crate::analysis::program::{ADDED, WAS};

pub const PRELOAD: &str = "LD_PRELOAD";
/// The variables that ask for a recording, of which the first that is set counts.
pub const RECORDING: [&str; 2] = [LOG_VARIABLE, OPTIONS_VARIABLE];

pub struct Inherited {
    /// One of [`RECORDING`], with its value.
    pub variable: Option<(&'static str, OsString)>,
    /// libfdr as `LD_PRELOAD` named it.
    pub library: Option<OsString>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

pub fn get() -> Option<&'static Inherited> {
    INHERITED.get()
}

/// Whether there is anything that a child could inherit.
pub fn is_anything() -> bool {
    get().is_some_and(|own| own.variable.is_some() || own.library.is_some())
}

/// libfdr's path in a value of `LD_PRELOAD`.
pub fn libfdr_in(preload: &[u8]) -> Option<&[u8]> {
    preload.split(|byte| b": ".contains(byte)).find(|path| path.ends_with(b"libfdr.so"))
}

/// Notes how this process is recorded, and undoes what its parent has added to its environment.
///
/// # Safety
///
/// No other thread may be using the environment, if it has such additions.
pub unsafe fn take_over(is_host: bool) {
    let preload = setting(PRELOAD).unwrap_or_default();
    INHERITED.get_or_init(|| Inherited {
        variable: RECORDING.into_iter().find_map(|name| Some((name, setting(name)?))),
        library: libfdr_in(preload.as_bytes()).map(|path| OsStr::from_bytes(path).into()),
    });
    // SAFETY: the C library keeps a list there, which the caller says is ours for now.
    let all: Vec<&CStr> = unsafe { entries(environ) }.collect();
    let added: Vec<&[u8]> =
        all.iter().filter_map(|entry| split(entry).0.strip_prefix(ADDED.as_bytes())).collect();
    // A copy of libfdr in the executable needs them first.
    if added.is_empty() || !is_host {
        return;
    }
    if RECORDING.iter().any(|name| added.contains(&name.as_bytes())) {
        sources::start_from_environment();
    }
    let mut original: Vec<*const c_char> = Vec::new();
    for entry in &all {
        let (name, _) = split(entry);
        if name.starts_with(WAS.as_bytes()) {
            original.push(entry[WAS.len()..].as_ptr());
        } else if !name.starts_with(ADDED.as_bytes()) && !added.contains(&name) {
            original.push(entry.as_ptr());
        }
    }
    original.push(std::ptr::null());
    // Some programs look for the auxiliary vector after the null. Entries go in pairs, so it can start there.
    original.resize(all.len() + 1, libc::AT_IGNORE as *const c_char);
    // SAFETY: as above. The list has this many entries, with its null.
    unsafe { environ.copy_from_nonoverlapping(original.as_ptr(), original.len()) };
}
