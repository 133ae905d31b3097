//! What libfdr, which finds the sources in loaded objects, asks of its own copy of the host.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;

use super::lock::{Scan, lock};
use super::{lifetime, start, unloading};
use crate::log::functions::Demangle;
use crate::output::inherit;
use crate::session::current::Guest;
use crate::session::source::Source;
use crate::session::sources::Sources;

/// Makes `scan` the finder of sources in loaded objects, whose symbols `demangle` makes readable.
pub fn set_scan(scan: Scan, demangle: Demangle) {
    lifetime::prepare();
    if let Ok(mut host) = lock() {
        host.objects.scan = Some(scan);
        host.sources.demangle = demangle;
    }
}

/// Runs `change` under the host's lock, on sources that are up to date. A library that is being
/// unloaded is still among them. Nothing in a child that can change nothing.
pub fn with_sources<T>(change: impl FnOnce(&mut Sources) -> T) -> Option<T> {
    let mut host = lock().ok()?;
    host.scan();
    Some(host.with_code(change))
}

/// Runs `work` under the host's lock, while the loader can neither add an object nor remove one. It looks for
/// no new source.
pub fn with_known_sources<T>(work: impl FnOnce(&mut Sources) -> T) -> Option<T> {
    Some(lock().ok()?.with_code(work))
}

/// Stops recording the sources that `is_chosen` for good. `release` then takes their code back.
pub fn give_up(
    is_chosen: impl Fn(&dyn Source) -> bool,
    why: &str,
    release: impl FnOnce(&mut Sources),
) {
    let Ok(mut host) = lock() else { return };
    let is_recording = host.running().is_some();
    host.with_code(|sources| {
        if is_recording {
            sources.give_up(is_chosen, why);
        }
        release(sources);
    });
}

/// Starts the recording that the environment asks for now, even with nothing to record yet.
pub fn start_from_environment() {
    if let Ok(mut host) = lock() {
        start::refresh(&mut host, true);
    }
}

/// Looks for objects that were loaded without a word to us, if that is safe.
pub fn look_for_unannounced() {
    if let Ok(mut host) = lock() {
        start::refresh(&mut host, false);
    }
}

/// Runs `unload`, during which the recording path patches no code. If that says that something has gone,
/// looks at what is left.
pub fn unloading(unload: impl FnOnce() -> bool) {
    unloading::around(|| {
        if unload()
            && let Ok(mut host) = lock()
        {
            host.objects.note_change();
            start::refresh(&mut host, false);
        }
    });
}

/// Leaves a notice in the running recording or, in a process that records nothing, in the one that a
/// value of `FDR_LOG` leads to. Says whether that is enough.
pub fn notice_in_tree(inherited: Option<&OsStr>, message: impl Display) -> bool {
    let guest = Guest::arrive();
    if let Some(session) = guest.session() {
        session.log.notices().add(message);
        return true;
    }
    match inherited.map(inherit::join_supervised) {
        Some(Ok(log)) => {
            log.notices().add(message);
            true
        }
        // If that recording has ended, nobody is missing anything.
        Some(Err(error)) => error.kind() == io::ErrorKind::NotFound,
        None => false,
    }
}
