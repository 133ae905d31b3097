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

use super::host::{SharedSink, lock};
use super::session::Session;
use super::sites::Sites;
use super::sources::{Setting, Sources};
use crate::abi::{Answer, Handle, Hooks, Output, Request, Selection};
use crate::config::Config;
use crate::error::Context;
use crate::log::dump::Part;
use crate::sink::pattern::{Naming, Pattern};
use crate::sink::{self, Sink, file};
use crate::{Error, ErrorKind, arch};

/// See [`Runtime::request`](crate::abi::Runtime::request).
///
/// # Safety
///
/// The sites of [`Request::AddSites`] must live until they are removed.
pub unsafe extern "C" fn serve(request: &mut Request<'_>, mut reply: Output<'_>) -> Answer {
    let key = |hooks: &Hooks| &raw const *hooks as u64;
    let _uncancelled = crate::os::sys::CancellationDisabled::new();
    let done = |()| 0;
    let served = match request {
        Request::AddSites(hooks, start, len) => {
            // SAFETY: the caller's promise.
            let sites = Sites::new(hooks, unsafe { std::slice::from_raw_parts(*start, *len) });
            super::lifetime::pin();
            let mut host = lock();
            host.sources.add(key(hooks), Box::new(sites));
            host.refresh(false);
            Ok(0)
        }
        Request::RemoveSites(hooks) => {
            lock().sources.remove(key(hooks));
            Ok(0)
        }
        Request::Rescan => {
            lock().refresh(false);
            Ok(0)
        }
        Request::Init(options) => {
            super::lifetime::pin();
            let config =
                Config::parse(&String::from_utf8_lossy(options.get())).and_then(Config::checked);
            config.and_then(|config| lock().init(config)).map(|handle| handle.0)
        }
        Request::Finalize(handle) => {
            lock().recording(*handle).map(|recording| recording.finalize()).map(done)
        }
        Request::Close(handle) => close(*handle).map(done),
        Request::Dump(handle) => dump(*handle).map(done),
        Request::Save(handle, selection, path) => {
            save(*handle, *selection, OsStr::from_bytes(path.get())).map(done)
        }
        Request::Write(handle, selection, output) => to_copy(*handle).and_then(|(session, _)| {
            session
                .copying(|log| log.write(&part(session, *selection), output))
                .cannot("write the log")
                .map(done)
        }),
        Request::Path => {
            let path = lock()
                .recording(Handle::RUNNING)
                .map(|recording| recording.sink.as_ref().and_then(|sink| sink.path()));
            path.and_then(|path| {
                reply.write_all(path.unwrap_or_default().as_os_str().as_bytes()).cannot("reply")
            })
            .map(done)
        }
        Request::SetOutput(output) => change_sink(|_| {
            sink::for_dumps(OsStr::from_bytes(output.get()), &Naming::this_process()).map(Some)
        })
        .map(done),
        Request::Reset => change_sink(|sink| Ok(sink.and_then(Sink::renewed))).map(done),
        Request::Clear => lock()
            .recording(Handle::RUNNING)
            .and_then(|recording| recording.session.log.clear().cannot("clear the counters"))
            .map(done),
        Request::Status => Ok(lock().recording(Handle::RUNNING).map_or(0, |recording| {
            let is_continuous = recording.sink.as_ref().is_some_and(|sink| sink.is_continuous());
            Request::RECORDING
                | (u64::from(is_continuous) * Request::CONTINUOUS)
                | (u64::from(recording.session.config.on_panic) * Request::ON_PANIC)
        })),
        Request::Switch(glob, on) => {
            let glob = Glob::new(&String::from_utf8_lossy(glob.get()));
            switch(*on, format_args!("'{glob}'"), |sources, setting| {
                sources.set_matching(&glob, setting)
            })
        }
        Request::SwitchAt(address, on) => {
            switch(*on, format_args!("{address:#x}"), |sources, setting| {
                sources.set_at(*address, setting)
            })
        }
    };
    match served {
        Ok(value) => Answer { error: 0, value },
        Err(error) => {
            // The kind gets through even if the message does not.
            let _ = write!(reply, "{error}");
            Answer { error: error.kind() as u32, value: 0 }
        }
    }
}

fn close(handle: Handle) -> Result<(), Error> {
    let mut host = lock();
    let Some(recording) = host.take(handle) else { return Ok(()) };
    host.unbind_finalized(recording.session);
    let demangle = host.sources.demangle;
    drop(host);
    recording.close(demangle)
}

/// A recording that is about to be written, and its output.
fn to_copy(handle: Handle) -> Result<(&'static Session, Option<SharedSink>), Error> {
    let mut host = lock();
    let recording = host.recording(handle)?;
    let (session, sink) = (recording.session, recording.sink.clone());
    host.unbind_finalized(session);
    Ok((session, sink))
}

fn dump(handle: Handle) -> Result<(), Error> {
    let (session, sink) = to_copy(handle)?;
    let sink = sink.ok_or_else(|| {
        Error::new(
            ErrorKind::NoOutput,
            "the recording has no output; set the option output, or write to a path or a writer",
        )
    })?;
    session.copying(|log| Ok(sink.dump(log))).cannot("write the log")??;
    if let Ok(recording) = lock().recording(handle) {
        recording.is_flushed = handle != Handle::RUNNING;
    }
    Ok(())
}

fn save(handle: Handle, selection: Selection, path: &OsStr) -> Result<(), Error> {
    let (session, _) = to_copy(handle)?;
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
        trigger: None,
    }
}

fn change_sink(
    change: impl FnOnce(Option<&dyn Sink>) -> Result<Option<Box<dyn Sink>>, Error>,
) -> Result<(), Error> {
    let mut host = lock();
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
    let mut host = lock();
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
