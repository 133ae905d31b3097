//! The process's recorder: its sources and its recordings, and how those start and end.
//!
//! One lock guards all of this. It is held with signals blocked. The loader calls us while it holds
//! its main lock, so under ours only its lock on the list of objects may be taken, never that one.
//! A child that is forked while the lock is in use goes on recording, and can change nothing.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Handle, Request, ask};
use crate::config::Config;
use crate::error::Context;
use crate::host::reclaim::Remains;
use crate::log::functions::Demangle;
use crate::output::file::DEFAULT_OUTPUT;
use crate::output::pattern::Naming;
use crate::output::service::{Running, Service};
use crate::output::{self as sink, Opened, Opener, Sink, ticket};
use crate::session::budget::{HEAT_CELLS, Heat};
use crate::session::sources::Sources;
use crate::session::state::Session;
use crate::session::thread::Thread;
use crate::session::visit::{Guest, Visit};
use crate::sys::lock::{Guard, Lock};
use crate::sys::mapping::Mapping;
use crate::sys::sys::{self, CancellationDisabled, ProgramState, SignalsBlocked};
use crate::sys::{identity, loaded};
use crate::{Error, ErrorKind, arch};

/// What is kept back for writing the log, at the exit of a program that has used up its memory.
/// libfdr has an allocator of its own, which sees to that.
const RESERVE: usize = 4 << 20;

/// Shared so that a dump can go on without the host's lock.
pub(crate) type SharedSink = Arc<dyn Sink>;

/// A recording that is running, or finalized and not yet closed.
pub(crate) struct Recording {
    pub handle: Handle,
    pub session: &'static Session,
    pub sink: Option<SharedSink>,
    /// Whether it has been written since it was finalized.
    pub is_flushed: bool,
    /// Who started it. A handle that only joined the environment's recording has none.
    pub opener: Option<Opener>,
    is_per_process: bool,
    /// The process that made the log, if this one or its ancestor by `fork` did.
    creator: Option<u32>,
    service: Option<Running>,
    reserve: Option<Mapping>,
}

pub(crate) struct Host {
    pub sources: Sources,
    pub recordings: Vec<Recording>,
    /// The session that the sources are bound to. They stay so after its finalization until it is
    /// flushed, so that threads still have a next event at which to close their buffers.
    bound: Option<&'static Session>,
    /// Adds and removes the sources of loaded objects.
    loader: Option<fn(&mut Sources)>,
    /// The calls of `dlclose` under way. The recording path cannot hold them up, so it patches nothing.
    unloading: u32,
    handles: u64,
    /// The environment is asked once, and never after the program has started a recording itself.
    has_tried_environment: bool,
    pub remains: Remains,
    heat: Vec<Heat>,
}

pub(crate) static HOST: Lock<Host> = Lock::new(Host {
    sources: Sources::new(),
    recordings: Vec::new(),
    bound: None,
    loader: None,
    unloading: 0,
    handles: 0,
    has_tried_environment: false,
    remains: Remains::new(),
    heat: Vec::new(),
});

/// The host, locked.
pub(crate) struct Locked(
    Guard<'static, Host>,
    #[expect(dead_code, reason = "guards")] (SignalsBlocked, CancellationDisabled, ProgramState),
);

impl Deref for Locked {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.0
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Host {
        &mut self.0
    }
}

pub(crate) fn lock() -> Result<Locked, Error> {
    const ABANDONED: &str =
        "this process was forked while another thread was changing the recorder";
    let guards = (SignalsBlocked::all(), CancellationDisabled::new(), ProgramState::save());
    if let Some(host) = HOST.lock() {
        return Ok(Locked(host, guards));
    }
    // Some sleds may be left halfway, and a library that is loaded from now on gets no patch.
    let guest = Guest::arrive();
    if let Some(session) = guest.session() {
        session.log.notice(format_args!("a child's counts may be too low: {ABANDONED}"));
        session.log.mark_all_inexact();
    }
    Err(Error::new(ErrorKind::Unsupported, ABANDONED))
}

/// The host, if it is free and `session`'s code may be patched now. Never waits.
pub(crate) fn try_lock(session: &Session) -> Option<Guard<'static, Host>> {
    HOST.try_lock().filter(|host| host.unloading == 0 && host.is_bound_to(session))
}

/// Whether the environment asks for a recording.
pub fn wants_recording() -> bool {
    [ticket::VARIABLE, "FDR_OPTIONS"]
        .iter()
        .any(|name| identity::trusted_variable(name).is_some_and(|value| !value.is_empty()))
}

impl Host {
    /// Whether this copy is libfdr, which finds the sources in loaded objects.
    pub fn has_loader(&self) -> bool {
        self.loader.is_some()
    }

    pub fn sources_and_heat(&mut self) -> (&mut Sources, &mut [Heat]) {
        (&mut self.sources, &mut self.heat)
    }

    fn is_bound_to(&self, session: &Session) -> bool {
        self.bound.is_some_and(|bound| std::ptr::eq(bound, session))
    }

    /// Runs `change`, which may read and patch the code of loaded objects, while none can be unloaded.
    pub fn with_code<T>(&mut self, change: impl FnOnce(&mut Sources) -> T) -> T {
        // Only a loader's sources touch code.
        if self.loader.is_none() {
            return change(&mut self.sources);
        }
        // A thread that forks may be the one that has the loader's list.
        HOST.set_resting(true);
        loaded::frozen(|| {
            HOST.set_resting(false);
            change(&mut self.sources)
        })
    }

    /// Finds a recording. The running one is the one that was started, not a handle that joined it.
    pub fn recording(&mut self, handle: Handle) -> Result<&mut Recording, Error> {
        let is_running =
            |recording: &Recording| recording.opener.is_some() && !recording.session.is_finalized();
        let found = self.recordings.iter_mut().find(|recording| {
            recording.handle == handle || handle == Handle::RUNNING && is_running(recording)
        });
        found.ok_or_else(|| {
            Error::new(
                ErrorKind::NotRecording,
                "no recording is running; start one, or run the program under `fdr record`",
            )
        })
    }

    /// Brings the sources up to date, and starts the recording that the environment asks for as soon
    /// as there is something to record. So a shell under `fdr record` never touches the log.
    pub fn refresh(&mut self, even_if_empty: bool) {
        let may_start = !self.has_tried_environment && wants_recording();
        if let Some(loader) =
            self.loader.filter(|_| may_start || even_if_empty || self.bound.is_some())
        {
            self.with_code(loader);
        }
        if may_start && (even_if_empty || !self.sources.is_empty()) {
            self.has_tried_environment = true;
            match self.start_from_environment() {
                Ok(_) => crate::client::host::offer(),
                Err(error) => sys::warn(format_args!(
                    "{} runs unrecorded: {error}",
                    identity::executable().display()
                )),
            }
        }
        if let Some(session) = self.bound.filter(|session| !session.is_finalized()) {
            self.with_code(|sources| sources.bind(session));
            if session.log.control().supervised.load(Relaxed) == 0 {
                session.log.print_notices();
            }
        }
    }

    fn start_from_environment(&mut self) -> Result<Handle, Error> {
        let Some(ticket) =
            identity::trusted_variable(ticket::VARIABLE).filter(|ticket| !ticket.is_empty())
        else {
            let options = identity::trusted_variable("FDR_OPTIONS").unwrap_or_default();
            let in_options =
                |error: Error| Error::new(error.kind(), format!("FDR_OPTIONS: {error}"));
            let text =
                options.to_str().ok_or_else(|| Error::new(ErrorKind::Options, "it is not UTF-8"));
            let config = text
                .and_then(|text| Config::parse(&format!("output={DEFAULT_OUTPUT} {text}")))
                .and_then(Config::checked);
            return self.start(config.map_err(in_options)?, Opener::Environment);
        };
        let log = ticket::redeem(&ticket).cannot("join the log of `fdr record`")?;
        let sink = Some(sink::supervised(&log));
        self.adopt(
            Opened { log, sink, joined: true, is_per_process: false },
            None,
            Opener::Supervisor,
        )
    }

    /// Starts a recording for the program, or joins the one that the environment has started.
    pub fn init(&mut self, config: Config) -> Result<Handle, Error> {
        self.refresh(true);
        self.has_tried_environment = true;
        let Ok(running) = self.recording(Handle::RUNNING) else {
            return self.start(config, Opener::Program);
        };
        if running.opener == Some(Opener::Program) {
            return Err(Error::new(
                ErrorKind::AlreadyRecording,
                "a recording is already running; finalize it first",
            ));
        }
        let own_sink = config
            .output
            .map(|output| {
                sink::for_dumps(output.replace("%c", "").as_ref(), &Naming::this_process())
            })
            .transpose()?;
        let (session, sink) =
            (running.session, own_sink.map(Arc::from).or_else(|| running.sink.clone()));
        self.handles += 1;
        let handle = Handle(self.handles);
        self.recordings.push(Recording {
            handle,
            session,
            sink,
            is_flushed: false,
            opener: None,
            is_per_process: false,
            creator: None,
            service: None,
            reserve: None,
        });
        Ok(handle)
    }

    fn start(&mut self, config: Config, opener: Opener) -> Result<Handle, Error> {
        self.adopt(sink::open(&config, &Naming::this_process(), opener)?, Some(config), opener)
    }

    fn adopt(
        &mut self,
        opened: Opened,
        config: Option<Config>,
        opener: Opener,
    ) -> Result<Handle, Error> {
        let Opened { log, sink, joined, is_per_process } = opened;
        let config = config.filter(|_| !joined).map_or_else(|| log.config(), Ok)?;
        self.handles += 1;
        let session = Session::new(log, config, self.handles)?;
        let start_service = || {
            Service::new(
                &session.log,
                &session.config,
                sink.as_deref(),
                &Naming::this_process(),
                false,
            )?
            .start()
            .cannot("start a thread")
        };
        let service = (!joined && Service::is_needed(&session.config))
            .then(start_service)
            .transpose()
            .inspect_err(|_| session.retire())?;
        if session.budget.is_some() {
            self.heat.resize(HEAT_CELLS, Heat::default());
        }
        super::lifetime::watch_forks();
        crate::session::thread::watch_exits();
        self.unbind();
        session.start();
        self.bound = Some(session);
        let (handle, creator) = (Handle(session.serial), (!joined).then(sys::pid));
        self.recordings.push(Recording {
            handle,
            session,
            sink: sink.map(Arc::from),
            is_flushed: false,
            opener: Some(opener),
            is_per_process,
            creator,
            service,
            reserve: (opener != Opener::Supervisor && !self.has_loader())
                .then(|| Mapping::private(RESERVE).ok())
                .flatten(),
        });
        self.refresh(false);
        Ok(handle)
    }

    fn unbind(&mut self) {
        self.bound = None;
        self.with_code(Sources::unbind);
    }

    /// Unpatches the code of a session that has been finalized.
    pub fn unbind_finalized(&mut self, session: &Session) {
        if self.is_bound_to(session) && session.is_finalized() {
            self.unbind();
        }
    }

    /// Takes a recording out, finalized, for [`Recording::close`].
    pub fn take(&mut self, handle: Handle) -> Option<Recording> {
        let recording = self
            .recordings
            .remove(self.recordings.iter().position(|recording| recording.handle == handle)?);
        recording.finalize();
        Some(recording)
    }

    /// In a forked child, which has the parent's seats and none of its other threads.
    pub fn become_child(&mut self) {
        self.unloading = 0;
        for recording in &mut self.recordings {
            if let Some(service) = recording.service.take() {
                service.abandon();
            }
            recording.session.places.wipe();
        }
        let Ok(running) = self.recording(Handle::RUNNING) else { return };
        let (handle, session) = (running.handle, running.session);
        let Some(opener) = running.opener.filter(|_| running.is_per_process) else {
            session.process();
            return;
        };
        self.recordings.retain(|recording| !std::ptr::eq(recording.session, session));
        session.finalize();
        session.retire();
        // Another thread may have had the loader's lock at the fork, and no other is here to unload.
        let loader = self.loader.take();
        let started = self.start(session.config.clone(), opener);
        self.loader = loader;
        match started {
            Ok(_) => {
                self.recordings.last_mut().into_iter().for_each(|started| started.handle = handle)
            }
            Err(error) => {
                sys::warn(format_args!("process {} runs unrecorded: {error}", sys::pid()))
            }
        }
    }
}

impl Recording {
    /// Stops recording, unless this handle only joined.
    pub fn finalize(&self) {
        if self.opener.is_some() {
            self.session.finalize();
            if let Some(thread) = Thread::of_caller()
                && let _visit = Visit::begin(thread)
                && thread.place_in(self.session).is_some()
                && !thread.is_interrupted(arch::stack_pointer())
            {
                thread.quietly(|| thread.leave(false));
            }
        }
    }

    /// Writes what is left to write and lets go of the log. Call it without the host's lock.
    pub fn close(self, demangle: Demangle) -> Result<(), Error> {
        let session = self.session;
        let sink = self.sink.as_deref().filter(|sink| sink.is_continuous() || !self.is_flushed);
        if self.opener.is_none() {
            return sink.map_or(Ok(()), |sink| sink.dump(&session.log));
        }
        if let Some(mut service) = self.service.and_then(Running::stop) {
            service.finish();
            session.log.close_mailbox();
        }
        session.close(sink, self.creator == Some(sys::pid()), self.reserve, |log| {
            log.take_triggers().iter().for_each(|_| log.skip_trigger());
            if let skipped @ 1.. = log.totals().skipped_triggers.load(Relaxed) {
                log.notice(format_args!("{skipped} triggers got no snapshot"));
            }
            log.notice_unmatched(&session.config, demangle);
            log.print_notices();
        })
    }
}

/// Makes `loader` the finder of sources in loaded objects, whose symbols `demangle` makes readable.
pub fn set_loader(loader: fn(&mut Sources), demangle: Demangle) {
    if let Ok(mut host) = lock() {
        (host.loader, host.sources.demangle) = (Some(loader), demangle);
    }
}

/// Runs `change` under the host's lock, on sources that the loader has brought up to date. A library
/// that is being unloaded is still among them. Nothing in a child that can change nothing.
pub fn with_sources<T>(change: impl FnOnce(&mut Sources) -> T) -> Option<T> {
    let mut host = lock().ok()?;
    let loader = host.loader;
    Some(host.with_code(|sources| {
        if let Some(loader) = loader {
            loader(sources);
        }
        change(sources)
    }))
}

/// Stops recording the source with this key for good. `release` then takes its code back.
pub fn give_up(key: u64, why: &str, release: impl FnOnce(&mut Sources)) {
    let Ok(mut host) = lock() else { return };
    let session = host.bound.filter(|session| !session.is_finalized());
    host.with_code(|sources| {
        if let Some(session) = session {
            sources.give_up(key, session, why);
        }
        release(sources);
    });
}

/// Starts the recording that the environment asks for now, even with nothing to record yet.
pub fn start_from_environment() {
    if let Ok(mut host) = lock() {
        host.refresh(true);
    }
}

/// Leaves a notice in the running recording or, in a process that records nothing, in the one that
/// `ticket` names. With neither it goes to stderr.
pub fn notice_in_tree(ticket: Option<&OsStr>, message: impl Display) {
    let guest = Guest::arrive();
    match (guest.session(), ticket) {
        (Some(session), _) => session.log.notice(message),
        // If that recording has ended, nobody is missing anything.
        (None, Some(ticket)) => _ = ticket::redeem(ticket).map(|log| log.notice(message)),
        (None, None) => sys::warn(message),
    }
}

/// Has the host look for objects that were loaded or unloaded.
pub fn rescan() {
    let _state = ProgramState::save();
    // The host reports its own failures, and the program runs on.
    let _ = ask(Request::Rescan);
}

/// Runs `unload`, during which the recording path patches no code, and then looks at what is left.
pub fn unloading<T>(unload: impl FnOnce() -> T) -> T {
    if let Ok(mut host) = lock() {
        host.unloading += 1;
    }
    let result = unload();
    if let Ok(mut host) = lock() {
        host.refresh(false);
        host.unloading = host.unloading.saturating_sub(1);
    }
    result
}
