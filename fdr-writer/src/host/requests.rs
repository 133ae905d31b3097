//! Serves the [`Request`]s of every copy of this crate in the process.
//!
//! Whatever writes a log does so without the host's lock, so that a slow disk holds up no `fork`.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::table::Switch;
use fdr_core::{Nanos, Ticks};

use super::lock::{self as host, Recording, SharedSink, lock};
use crate::abi::{Answer, Handle, Hooks, Output, Request, Selection};
use crate::config::Config;
use crate::error::Context;
use crate::host::macro_functions::Sites;
use crate::log::copy::Part;
use crate::output::pattern::{Naming, Pattern};
use crate::output::{self as sink, Sink, file};
use crate::session::sources::{Setting, Sources};
use crate::session::state::Session;
use crate::session::visit::Guest;
use crate::sys::sys::{self, CancellationDisabled, ProgramState};
use crate::{Error, ErrorKind, arch};

/// See [`Runtime::request`](crate::abi::Runtime::request).
///
/// # Safety
///
/// The sites of [`Request::AddSites`] must live until they are removed.
pub unsafe extern "C" fn serve(request: &mut Request<'_>, mut reply: Output<'_>) -> Answer {
    if sys::is_foreign_libc() {
        return Answer { error: ErrorKind::Unsupported as u32, value: 0 };
    }
    let _guards = (CancellationDisabled::new(), ProgramState::save());
    // SAFETY: the caller's promise.
    let served = unsafe { answer(request, &mut reply) };
    match served {
        Ok(value) => Answer { error: 0, value },
        Err(error) => {
            // The kind gets through even if the message does not.
            let _ = write!(reply, "{error}");
            Answer { error: error.kind() as u32, value: 0 }
        }
    }
}

/// # Safety
///
/// As for [`serve`].
unsafe fn answer(request: &mut Request<'_>, reply: &mut Output<'_>) -> Result<u64, Error> {
    let key = |hooks: &Hooks| &raw const *hooks as u64;
    match request {
        Request::AddSites(hooks, start, len) => {
            // SAFETY: the caller's promise.
            let sites = Sites::new(hooks, unsafe { std::slice::from_raw_parts(*start, *len) });
            if host::wants_recording() {
                super::lifetime::pin();
            }
            let mut host = lock()?;
            host.sources.add(key(hooks), Box::new(sites));
            host.refresh(false);
        }
        Request::RemoveSites(hooks) => lock()?.sources.remove(key(hooks)),
        Request::Rescan => lock()?.refresh(false),
        Request::Init(options) => {
            super::lifetime::pin();
            let config = Config::parse(&String::from_utf8_lossy(options.get()))?.checked()?;
            return Ok(lock()?.init(config)?.0);
        }
        Request::Finalize(handle) => lock()?.recording(*handle)?.finalize(),
        Request::Close(handle) => close(*handle)?,
        Request::Dump(handle) => dump(*handle)?,
        Request::Save(handle, selection, path) => {
            save(*handle, *selection, OsStr::from_bytes(path.get()))?;
        }
        Request::Write(handle, selection, output) => {
            let (session, _, _guest) = to_copy(*handle)?;
            let written = session.copying(|log| log.write(&part(session, *selection), output));
            written.cannot("write the log")?;
        }
        Request::Path => {
            let sink = lock()?.recording(Handle::RUNNING)?.sink.clone();
            let path = sink.and_then(|sink| sink.path()).unwrap_or_default();
            reply.write_all(path.as_os_str().as_bytes()).cannot("reply")?;
        }
        Request::SetOutput(output) => change_sink(|_| {
            sink::for_dumps(OsStr::from_bytes(output.get()), &Naming::this_process()).map(Some)
        })?,
        Request::Reset => change_sink(|sink| Ok(sink.and_then(Sink::renewed)))?,
        Request::Clear => {
            lock()?.recording(Handle::RUNNING)?.session.log.clear().cannot("clear the counters")?;
        }
        Request::Status => {
            return Ok(lock()?.recording(Handle::RUNNING).map_or(0, |own| status(own)));
        }
        Request::Switch(glob, on) => {
            let glob = Glob::new(&String::from_utf8_lossy(glob.get()));
            return switch(*on, format_args!("'{glob}'"), |sources, setting| {
                sources.set_matching(&glob, setting)
            });
        }
        Request::SwitchAt(address, on) => {
            return switch(*on, format_args!("{address:#x}"), |sources, setting| {
                sources.set_at(*address, setting)
            });
        }
    }
    Ok(0)
}

fn status(recording: &Recording) -> u64 {
    let is_continuous = recording.sink.as_ref().is_some_and(|sink| sink.is_continuous());
    Request::RECORDING
        | (u64::from(is_continuous) * Request::CONTINUOUS)
        | (u64::from(recording.session.config.on_panic) * Request::ON_PANIC)
}

fn close(handle: Handle) -> Result<(), Error> {
    let mut host = lock()?;
    let Some(recording) = host.take(handle) else { return Ok(()) };
    host.unbind_finalized(recording.session);
    let (session, owns_session) = (recording.session, recording.opener.is_some());
    let (demangle, guest) = (host.sources.demangle, Guest::arrive());
    drop(host);
    let closed = recording.close(demangle);
    drop(guest);
    if owns_session {
        // SAFETY: the host has forgotten the session, and its service has stopped. No handle has
        // joined it, since only the environment's recording can be joined, which has no handle.
        unsafe { lock()?.remains.add(session) };
    }
    closed
}

/// A recording that is about to be written, its output, and what keeps it from being freed meanwhile.
fn to_copy(handle: Handle) -> Result<(&'static Session, Option<SharedSink>, Guest), Error> {
    let mut host = lock()?;
    let recording = host.recording(handle)?;
    let (session, sink) = (recording.session, recording.sink.clone());
    host.unbind_finalized(session);
    Ok((session, sink, Guest::arrive()))
}

fn dump(handle: Handle) -> Result<(), Error> {
    let (session, sink, _guest) = to_copy(handle)?;
    let sink = sink.ok_or_else(|| {
        Error::new(
            ErrorKind::NoOutput,
            "the recording has no output; set the option output, or write to a path or a writer",
        )
    })?;
    session.copying(|log| Ok(sink.dump(log))).cannot("write the log")??;
    if let Ok(recording) = lock()?.recording(handle) {
        recording.is_flushed = handle != Handle::RUNNING;
    }
    Ok(())
}

fn save(handle: Handle, selection: Selection, path: &OsStr) -> Result<(), Error> {
    let (session, _, _guest) = to_copy(handle)?;
    let path = Pattern::parse(path)?.expand(&Naming::this_process());
    if session.log.backing.is_at(&path) {
        return Ok(());
    }
    file::save(&path, |out| session.copying(|log| log.write(&part(session, selection), out)))
}

fn part(session: &Session, selection: Selection) -> Part {
    let clock = session.log.clock;
    let recent = (selection.last_nanos != 0 && session.log.mode != Mode::Count)
        .then(|| clock.now().since(clock.rate.to_ticks(Nanos(selection.last_nanos))));
    Part {
        since: Ticks(selection.since_ticks).max(recent.unwrap_or_default()),
        until: session.is_finalized().then_some(Ticks(u64::MAX)),
        // No thread has the number zero.
        thread: selection.this_thread.then(|| arch::thread().number_in(session).unwrap_or(0)),
        ..Part::default()
    }
}

fn change_sink(
    change: impl FnOnce(Option<&dyn Sink>) -> Result<Option<Box<dyn Sink>>, Error>,
) -> Result<(), Error> {
    let mut host = lock()?;
    let recording = host.recording(Handle::RUNNING)?;
    if recording.sink.as_ref().is_some_and(|sink| sink.is_continuous()) {
        return Err(Error::new(
            ErrorKind::Continuous,
            "the recording is continuous, so its file cannot be changed; it goes on as it was, and a snapshot can be saved anywhere",
        ));
    }
    if let Some(sink) = change(recording.sink.as_deref())? {
        recording.sink = Some(sink.into());
    }
    Ok(())
}

fn switch(
    on: bool,
    which: impl Display,
    set: impl FnOnce(&mut Sources, Setting) -> usize,
) -> Result<u64, Error> {
    let mut host = lock()?;
    let session = host.recording(Handle::RUNNING)?.session;
    let matched = set(&mut host.sources, if on { Setting::On } else { Setting::Off });
    if matched == 0 {
        return Err(Error::new(
            ErrorKind::NoMatch,
            format!("{which} matches no instrumented function"),
        ));
    }
    let refused = |error| {
        Error::new(ErrorKind::Unsupported, format!("cannot make the code writable: {error}"))
    };
    host.with_code(|sources| sources.apply(session, Switch::PROGRAM)).map_err(refused)?;
    Ok(matched as u64)
}
