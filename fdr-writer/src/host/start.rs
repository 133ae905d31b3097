//! Starts sessions: for the environment, for the program, and in a forked child.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::handles::{OpenHandle, Ownership};
use super::lock::{Locked, try_switching};
use super::service_thread::ServiceThread;
use super::ticker_thread::TickerThread;
use super::unloading;
use crate::abi::Handle;
use crate::config::{self, Config, Patching};
use crate::error::{Context, Error, ErrorKind};
use crate::log::functions::Demangle;
use crate::log::unmatched;
use crate::output::file::DEFAULT_OUTPUT;
use crate::output::inherit::{self, LOG_VARIABLE, OPTIONS_VARIABLE};
use crate::output::pattern::Naming;
use crate::output::service::{Destination, Service};
use crate::output::{self, Opened, Opener, Output};
use crate::session::lines::LineCounters;
use crate::session::{Session, current, thread_exit};
use crate::sys::mapping::Mapping;
use crate::sys::{self, identity, loaded};

/// What is kept back for writing the log, at the exit of a program that has used up its memory.
/// libfdr has an allocator of its own, which sees to that.
const RESERVE: usize = 4 << 20;

/// Whether this copy has started the recording that the environment asks for. The loader's lock, under
/// which that happens and other copies look, orders it.
pub static RECORDS_FOR_ENVIRONMENT: AtomicBool = AtomicBool::new(false);

/// Whether the environment asks for a recording.
pub fn environment_wants_recording() -> bool {
    [LOG_VARIABLE, OPTIONS_VARIABLE].into_iter().any(|name| identity::setting(name).is_some())
}

/// Brings the sources up to date, and starts the recording that the environment asks for as soon as there
/// is something to record. So a shell under `fdr record` never touches the log.
pub fn refresh(host: &mut Locked, even_if_empty: bool) {
    let may_start = !host.has_tried_environment && environment_wants_recording();
    if may_start && host.objects.scan.is_some() {
        host.objects.patching.get_or_insert_with(environment_patching);
    }
    if may_start || even_if_empty || host.bound.is_some() {
        host.scan();
    }
    if may_start && (even_if_empty || !host.sources.is_empty()) {
        host.has_tried_environment = true;
        if let Err(error) = for_environment(host) {
            host.objects.patching = None;
            let program = identity::executable();
            sys::warn(format_args!("{} runs unrecorded: {error}", program.display()));
        }
    }
    if let Some(session) = host.running() {
        host.with_code(|sources| sources.bind(session.target()));
        // It was set before this process had the log.
        if session.log.control().supervised.load(Relaxed) == 0 {
            session.log.notices().print();
        }
    }
}

fn environment_config() -> Result<Config, Error> {
    let options = identity::setting(OPTIONS_VARIABLE).unwrap_or_default();
    let text = options.to_str().ok_or_else(|| Error::new(ErrorKind::Options, "it is not UTF-8"))?;
    config::parse_checked(&format!("output={DEFAULT_OUTPUT} {text}"))
}

/// What is wrong with the environment is said if a recording comes to start.
fn environment_patching() -> Patching {
    let config = match identity::setting(LOG_VARIABLE) {
        Some(value) => inherit::join_supervised(&value).ok().and_then(|log| log.config().ok()),
        None => environment_config().ok(),
    };
    config.map_or(Patching::NOTHING, |config| config.patch)
}

fn for_environment(host: &mut Locked) -> Result<(), Error> {
    if let Some(value) = identity::setting(LOG_VARIABLE) {
        let log = inherit::join_supervised(&value).cannot("join the log of `fdr record`")?;
        let config = log.config()?;
        let output = Some(output::supervised(&log));
        let opened = Opened { log, output, joined: true, is_per_process: false };
        begin(host, opened, config, Opener::Supervisor)?;
    } else {
        let named = |error: Error| Error::new(error.kind(), format!("{OPTIONS_VARIABLE}: {error}"));
        open(host, environment_config().map_err(named)?, Opener::Environment)?;
    }
    RECORDS_FOR_ENVIRONMENT.store(true, Relaxed);
    Ok(())
}

/// Starts a recording for the program, or joins the one that the environment has started.
pub fn for_program(host: &mut Locked, config: Config) -> Result<Handle, Error> {
    refresh(host, true);
    host.has_tried_environment = true;
    let Ok(running) = host.handles.get(Handle::RUNNING) else {
        return open(host, config, Opener::Program);
    };
    if running.opener() == Some(Opener::Program) {
        let why = "a recording is already running; finalize it first";
        return Err(Error::new(ErrorKind::AlreadyRecording, why));
    }
    let session = running.session;
    let output = match config.output {
        Some(own) => {
            let path = own.replace("%c", "");
            Some(output::for_dumps(path.as_ref(), &Naming::this_process())?.into())
        }
        None => running.output.clone(),
    };
    let handle = host.handles.fresh();
    host.handles.open.push(OpenHandle {
        handle,
        session,
        output,
        is_flushed: false,
        ownership: None,
    });
    Ok(handle)
}

fn open(host: &mut Locked, config: Config, opener: Opener) -> Result<Handle, Error> {
    let opened = output::open(&config, &Naming::this_process(), opener)?;
    let config = if opened.joined { opened.log.config()? } else { config };
    begin(host, opened, config, opener)
}

/// Where the service of a session puts its files, if that needs a thread of this process.
fn destination(
    session: &Session,
    output: Option<&dyn Output>,
) -> Result<Option<Destination>, Error> {
    // It was set before this process had the log.
    if !Service::is_needed(&session.config) || session.log.control().supervised.load(Relaxed) != 0 {
        return Ok(None);
    }
    Destination::new(&session.log, &session.config, output, &Naming::this_process()).map(Some)
}

fn start_service(
    session: &'static Session,
    to: Destination,
    demangle: Demangle,
) -> Option<ServiceThread> {
    let started = ServiceThread::start(session, to, demangle).cannot("start a thread");
    if let Err(error) = &started {
        session
            .log
            .notices()
            .add(format_args!("{error}, so no snapshot or periodic dump is saved"));
        session.log.notices().print();
        if session.is_alone() {
            session.log.mailbox().close();
        }
    }
    started.ok()
}

pub(super) fn begin(
    host: &mut Locked,
    opened: Opened,
    config: Config,
    opener: Opener,
) -> Result<Handle, Error> {
    let Opened { log, output, joined, is_per_process } = opened;
    let handle = host.handles.fresh();
    let session =
        Session::new(log, config, handle.0, try_switching).cannot("map the threads' state")?;
    let mut ownership = Ownership {
        opener,
        is_per_process,
        creator: None,
        service: None,
        ticker: None,
        reserve: None,
    };
    if !joined {
        ownership.creator = Some(sys::pid());
    }
    let destination = destination(session, output.as_deref()).inspect_err(|_| session.retire())?;
    if opener != Opener::Supervisor && host.objects.scan.is_none() {
        ownership.reserve = Mapping::private(RESERVE).ok();
    }
    thread_exit::install();
    host.unbind();
    current::before_binding(session);
    if opener != Opener::Attacher {
        current::start(session);
    }
    host.bound = Some(session);
    host.objects.patching = Some(session.config.patch.clone());
    if host.objects.scan.is_none() && !session.config.patch.is_empty() {
        let option = if session.config.patch.libc { "libc" } else { "patch" };
        let cure = "run the program under `fdr record`, or with libfdr.so in LD_PRELOAD";
        session.log.notices().add(format_args!("the option {option} needs libfdr; {cure}"));
    }
    if session.config.patch.libc
        && !loaded::all().iter().any(|object| object.openable().ends_with("libc.so.6"))
    {
        session.log.notices().add("the option libc needs glibc as a shared library, and a program that was recorded has none");
    }
    refresh(host, false);
    // A program that is in full flight would otherwise have some functions counted for longer than others.
    if opener == Opener::Attacher {
        current::start(session);
    }
    // After the patching, which is simpler in a process that has one thread.
    let demangle = host.sources.demangle;
    if destination.is_none() && !joined && opener == Opener::Environment {
        // No thread will look later.
        unmatched::warn_early(&session.log, &session.config, demangle);
    }
    ownership.service = destination.and_then(|to| start_service(session, to, demangle));
    ownership.ticker = TickerThread::for_session(session);
    let (output, ownership) = (output.map(Arc::from), Some(ownership));
    host.handles.open.push(OpenHandle { handle, session, output, is_flushed: false, ownership });
    Ok(handle)
}

/// In a forked child, which has the parent's seats and none of its other threads.
pub fn in_child(host: &mut Locked) {
    unloading::forget();
    LineCounters::note_fork();
    let mut destination = None;
    for open in &mut host.handles.open {
        if let Some(service) = open.ownership.as_mut().and_then(|own| own.service.take()) {
            destination = Some(service.abandon());
        }
        if let Some(ticker) = open.ownership.as_mut().and_then(|own| own.ticker.take()) {
            ticker.abandon();
        }
        open.session.members.wipe();
    }
    let demangle = host.sources.demangle;
    let Ok(running) = host.handles.get(Handle::RUNNING) else { return };
    let (handle, session) = (running.handle, running.session);
    let Some(Ownership { opener, is_per_process: true, .. }) = running.ownership else {
        session.process();
        if let Some(ownership) = &mut running.ownership {
            ownership.service = destination.and_then(|to| start_service(session, to, demangle));
            ownership.ticker = TickerThread::for_session(session);
        }
        host.sources.fork_lines();
        return;
    };
    host.handles.open.retain(|open| !std::ptr::eq(open.session, session));
    current::finalize(session);
    host.sources.unbind_lines();
    session.retire();
    match open(host, session.config.clone(), opener).and_then(|new| host.handles.get(new)) {
        // The program's handle now stands for the child's own recording.
        Ok(own) => own.handle = handle,
        Err(error) => sys::warn(format_args!("process {} runs unrecorded: {error}", sys::pid())),
    }
}
