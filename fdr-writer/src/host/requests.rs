//! Serves the [`Request`]s of every copy of this crate in the process.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::table::Switch;
use fdr_core::{Nanos, Ticks};

use super::callsites::CallsiteSource;
use super::lock::lock;
use super::macro_functions::MacroFunctions;
use super::{closing, lifetime, start};
use crate::abi::{
    Answer, Callsite, Handle, Hooks, Request, Runtime, Selection, TaskRuntime, Writer,
};
use crate::config;
use crate::error::{Context, Error, ErrorKind};
use crate::log::copy::{self, Excerpt};
use crate::output::pattern::{Naming, Pattern};
use crate::output::{self, Output, save};
use crate::session::current::Guest;
use crate::session::source::Source;
use crate::session::sources::Sources;
use crate::session::tasks::{fast_path, polls};
use crate::session::thread::Thread;
use crate::session::{Session, Setting, record};
use crate::sys::{self, CancellationDisabled, ProgramState};

/// This copy's functions.
pub static RUNTIME: Runtime = Runtime {
    call: record::call,
    event: record::event,
    new_task: record::new_task,
    end_task: record::end_task,
    name_thread: record::name_thread,
    panicked: record::panicked,
    now: record::now,
    request: serve,
};

/// Those for async calls and spans.
pub static TASK_RUNTIME: TaskRuntime = TaskRuntime {
    origin: fast_path::origin,
    origin_of: polls::origin_of,
    begin_poll: fast_path::begin_poll,
    end_poll: fast_path::end_poll,
    end_call: fast_path::end_call,
    set_spawner: polls::set_spawner,
    event: record::callsite_event,
    lose_call: record::lose_call,
    add_callsite,
};

extern "C" fn add_callsite(hooks: &'static Hooks, callsite: &'static Callsite) {
    if sys::is_foreign_libc() {
        return;
    }
    let _guards = (CancellationDisabled::new(), ProgramState::save());
    lifetime::prepare();
    // Only a thread that is inside the host fails to get its lock, and that reaches no callsite.
    let _ = add_source(hooks, Box::new(CallsiteSource::new(hooks, callsite)));
}

/// # Safety
///
/// The functions of [`Request::AddFunctions`] must live until they are removed.
unsafe extern "C" fn serve(request: &mut Request<'_>, mut reply: Writer<'_>) -> Answer {
    if sys::is_foreign_libc() {
        return Answer { error: ErrorKind::Unsupported as u32, value: 0 };
    }
    let _guards = (CancellationDisabled::new(), ProgramState::save());
    lifetime::prepare();
    // SAFETY: the caller's promise.
    match unsafe { answer(request, &mut reply) } {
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
unsafe fn answer(request: &mut Request<'_>, reply: &mut Writer<'_>) -> Result<u64, Error> {
    match request {
        Request::AddFunctions(hooks, start, len) => {
            // SAFETY: the caller's promise.
            let functions = unsafe { std::slice::from_raw_parts(*start, *len) };
            add_source(hooks, Box::new(MacroFunctions::new(hooks, functions)))?;
        }
        Request::RemoveFunctions(hooks) => lock()?.sources.remove(key(hooks)),
        Request::Rescan => {
            let mut host = lock()?;
            host.objects.note_change();
            start::refresh(&mut host, false);
        }
        Request::Init(options) => {
            lifetime::pin();
            let config = config::parse_checked(&String::from_utf8_lossy(options.get()))?;
            return Ok(start::for_program(&mut lock()?, config)?.0);
        }
        Request::Finalize(handle) => lock()?.handles.get(*handle)?.finalize(),
        Request::Close(handle) => close(*handle)?,
        Request::Dump(handle) => dump(*handle)?,
        Request::Save(handle, selection, path) => {
            Copying::of(*handle)?.save(*selection, OsStr::from_bytes(path.get()))?;
        }
        Request::Write(handle, selection, out) => {
            Copying::of(*handle)?.write(*selection, out).cannot("write the log")?;
        }
        Request::Path => {
            let output = lock()?.handles.get(Handle::RUNNING)?.output.clone();
            let path = output.and_then(|output| output.path()).unwrap_or_default();
            reply.write_all(path.as_os_str().as_bytes()).cannot("reply")?;
        }
        Request::SetOutput(name) => change_output(|_| {
            output::for_dumps(OsStr::from_bytes(name.get()), &Naming::this_process()).map(Some)
        })?,
        Request::Reset => change_output(|output| Ok(output.and_then(Output::renewed)))?,
        Request::Clear => {
            lock()?
                .handles
                .get(Handle::RUNNING)?
                .session
                .log
                .clear()
                .cannot("clear the counters")?;
        }
        Request::Status => return status(),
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

/// The key of an object's macro functions among the sources.
fn key(hooks: &Hooks) -> u64 {
    &raw const *hooks as u64
}

fn add_source(hooks: &Hooks, source: Box<dyn Source>) -> Result<(), Error> {
    if start::environment_wants_recording() {
        lifetime::pin();
    }
    let mut host = lock()?;
    host.objects.note_change();
    host.sources.add(key(hooks), source);
    start::refresh(&mut host, false);
    Ok(())
}

fn status() -> Result<u64, Error> {
    let mut host = lock()?;
    let Ok(running) = host.handles.get(Handle::RUNNING) else { return Ok(0) };
    let mut status = Request::RECORDING;
    if running.is_continuous() {
        status |= Request::CONTINUOUS;
    }
    if running.session.config.on_panic {
        status |= Request::ON_PANIC;
    }
    Ok(status)
}

fn close(handle: Handle) -> Result<(), Error> {
    let mut host = lock()?;
    let Some(open) = host.handles.take(handle) else { return Ok(()) };
    let session = open.session;
    let owns_session = open.ownership.is_some();
    host.unbind_finalized(session);
    let demangle = host.sources.demangle;
    let guest = Guest::arrive();
    drop(host);
    let closed = closing::close(open, demangle);
    drop(guest);
    if owns_session {
        // SAFETY: the host has forgotten the session, and its service has stopped. No handle has
        // joined it, since only the environment's session can be joined, whose handle nobody has.
        unsafe { lock()?.retired.add(session) };
    }
    closed
}

/// A session whose log is being written, and which is not freed meanwhile.
struct Copying {
    session: &'static Session,
    output: Option<Arc<dyn Output>>,
    _guest: Guest,
}

impl Copying {
    fn of(handle: Handle) -> Result<Copying, Error> {
        let mut host = lock()?;
        let open = host.handles.get(handle)?;
        let copying =
            Copying { session: open.session, output: open.output.clone(), _guest: Guest::arrive() };
        host.unbind_finalized(copying.session);
        Ok(copying)
    }

    fn excerpt(&self, selection: Selection) -> Excerpt {
        let clock = self.session.log.clock;
        let mut excerpt = Excerpt { since: Ticks(selection.since_ticks), ..Excerpt::default() };
        if selection.last_nanos != 0 && self.session.log.mode != Mode::Count {
            let recent = clock.now().since(clock.rate.to_ticks(Nanos(selection.last_nanos)));
            excerpt.since = excerpt.since.max(recent);
        }
        if self.session.is_finalized() {
            excerpt.until = Some(Ticks(u64::MAX));
        }
        if selection.this_thread {
            // No thread has the number zero.
            excerpt.thread = Some(Thread::unchecked().number_in(self.session).unwrap_or(0));
        }
        excerpt
    }

    fn write(&self, selection: Selection, out: &mut dyn Write) -> std::io::Result<()> {
        self.session.copying(|log| copy::write(log, &self.excerpt(selection), out))
    }

    fn save(&self, selection: Selection, pattern: &OsStr) -> Result<(), Error> {
        let path = Pattern::parse(pattern)?.expand(&Naming::this_process());
        if self.session.log.backing.is_at(&path) {
            return Ok(());
        }
        save::to(&path, |out| self.write(selection, out))
    }
}

fn dump(handle: Handle) -> Result<(), Error> {
    let copying = Copying::of(handle)?;
    let Some(output) = &copying.output else {
        let why =
            "the recording has no output; set the option output, or write to a path or a writer";
        return Err(Error::new(ErrorKind::NoOutput, why));
    };
    copying.session.copying(|log| Ok(output.dump(log))).cannot("write the log")??;
    if let Ok(open) = lock()?.handles.get(handle) {
        open.is_flushed = handle != Handle::RUNNING;
    }
    Ok(())
}

fn change_output(
    change: impl FnOnce(Option<&dyn Output>) -> Result<Option<Box<dyn Output>>, Error>,
) -> Result<(), Error> {
    let mut host = lock()?;
    let running = host.handles.get(Handle::RUNNING)?;
    if running.is_continuous() {
        let why = "the recording is continuous, so its file cannot be changed; it goes on as it was, \
                   and a snapshot can be saved anywhere";
        return Err(Error::new(ErrorKind::Continuous, why));
    }
    if let Some(output) = change(running.output.as_deref())? {
        running.output = Some(output.into());
    }
    Ok(())
}

fn switch(
    on: bool,
    which: impl Display,
    set: impl FnOnce(&mut Sources, Setting) -> usize,
) -> Result<u64, Error> {
    let mut host = lock()?;
    host.handles.get(Handle::RUNNING)?;
    let matched = set(&mut host.sources, if on { Setting::On } else { Setting::Off });
    if matched == 0 {
        let why = format!("{which} matches no instrumented function");
        return Err(Error::new(ErrorKind::NoMatch, why));
    }
    if let Err(error) = host.with_code(|sources| sources.apply(Switch::PROGRAM)) {
        let why = format!("cannot make the code writable: {error}");
        return Err(Error::new(ErrorKind::Unsupported, why));
    }
    Ok(matched as u64)
}
