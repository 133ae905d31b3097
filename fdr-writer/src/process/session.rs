//! One process's part in one recording, from its start to the closing of its log.
//!
//! A session is never freed, because a thread may be stopped anywhere with a pointer to it. Closing
//! it frees everything large.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::Duration;

use fdr_core::FunctionId;
use fdr_core::header::Mode;
use fdr_core::table::Switch;

use super::budget::{Budget, PausedSample};
use super::host;
use super::thread::{Place, Thread};
use super::watch::Watches;
use crate::Error;
use crate::arch::{self, GLOBALS, NO_COMMANDS};
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::os::identity::{self, Owner};
use crate::os::mapping::Mapping;
use crate::os::sys;
use crate::sink::{self, Sink};

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

pub struct Session {
    pub log: &'static Log,
    pub config: Config,
    pub program: u32,
    pub image: u32,
    /// What every thread's flags start from.
    pub thread_flags: u32,
    pub min_ticks: u32,
    pub watches: Watches,
    pub budget: Option<Budget>,
    pub paused: PausedSample,
    /// Wiped by a `fork`: the process's identity, its changes under way, then a [`Place`] for each seat.
    private: Mapping,
    places_used: AtomicUsize,
    is_finalized: AtomicBool,
    is_retired: AtomicBool,
}

impl Session {
    pub fn new(log: Log, config: Config) -> Result<&'static Session, Error> {
        let log = &*Box::leak(Box::new(log));
        let private = Mapping::wiped_on_fork((1 + log.seats().len()) * size_of::<Place>());
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let session = Session {
            private: private.inspect_err(|_| log.retire()).cannot("map the threads' state")?,
            log,
            program: log.program(&identity::executable()),
            image: identity::image(),
            thread_flags: flag(Thread::NO_RSEQ, !arch::prepare())
                | flag(Thread::SLOW_CLOCK, !log.clock.is_tsc)
                | flag(Thread::COUNT_ONLY, log.mode == Mode::Count),
            min_ticks: u32::try_from(log.header().min_duration.get()).unwrap_or(u32::MAX),
            watches: Watches::new(),
            budget: config.budget.map(|fraction| Budget::new(fraction, log.clock)),
            paused: PausedSample::default(),
            config,
            places_used: AtomicUsize::new(0),
            is_finalized: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
        };
        session.process();
        Ok(Box::leak(Box::new(session)))
    }

    /// The session that is recording.
    #[inline]
    pub fn current() -> Option<&'static Session> {
        // SAFETY: sessions are never freed. The load pairs with the store in `start`.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// Makes this the session that is recording. The caller holds the host's lock.
    pub fn start(&'static self) {
        // Binding the sources, which comes next, takes up the commands so far.
        GLOBALS.commands_seen.store(self.log.control.commands.load(SeqCst), Relaxed);
        GLOBALS.commands.store((&raw const self.log.control.commands).cast_mut(), Relaxed);
        // Pairs with the load in `current`.
        CURRENT.store((&raw const *self).cast_mut(), Release);
    }

    /// This process. In a forked child, the first call makes it known to the log. Signal-safe.
    #[inline]
    pub fn process(&self) -> Owner {
        let Some(known) = self.private.get::<AtomicU64>(0) else { return Owner(0) };
        // The value is all that there is to see.
        if known.load(Relaxed) == 0 {
            let me = Owner::this_process();
            if known.compare_exchange(0, me.0, Relaxed, Relaxed).is_ok() {
                self.log.register_process(me);
            }
        }
        Owner(known.load(Relaxed))
    }

    /// Marks a change of buffers as under way, unless the session is finalized. Signal-safe.
    pub fn begin_change(&self) -> Option<impl Drop> {
        struct Change(&'static AtomicU64);
        impl Drop for Change {
            fn drop(&mut self) {
                // Pairs with the load in `close`. Closing the log may have zeroed the count.
                let _ = self.0.fetch_update(SeqCst, SeqCst, |changes| changes.checked_sub(1));
            }
        }
        let change = Change(self.changes()?);
        // With the store in `finalize`: either `close` sees this change, or it sees the flag.
        change.0.fetch_add(1, SeqCst);
        (!self.is_finalized()).then_some(change)
    }

    fn changes(&self) -> Option<&'static AtomicU64> {
        self.private.get(size_of::<AtomicU64>())
    }

    /// The private half of a seat.
    pub fn place(&self, seat: usize) -> Option<&'static Place> {
        // With the load in `finalize`: either it closes this gate, or the gate's opener sees the flag.
        self.places_used.fetch_max(seat + 1, SeqCst);
        self.private.get((1 + seat) * size_of::<Place>())
    }

    /// Zeros the private state, as the kernel does in a child if it is new enough.
    pub fn wipe(&self) {
        self.private.advise(0, usize::MAX, libc::MADV_DONTNEED);
    }

    pub fn is_finalized(&self) -> bool {
        // Pairs with the store in `finalize`.
        self.is_finalized.load(SeqCst)
    }

    /// Stops recording. The caller holds the host's lock.
    pub fn finalize(&self) {
        // Pairs with the load in `is_finalized`.
        if self.is_finalized.swap(true, SeqCst) {
            return;
        }
        // A thread that still sees the session finds it finalized.
        CURRENT.store(std::ptr::null_mut(), Relaxed);
        GLOBALS.commands.store((&raw const NO_COMMANDS).cast_mut(), Relaxed);
        GLOBALS.commands_seen.store(0, Relaxed);
        let places: &[Place] =
            self.private.slice(size_of::<Place>(), self.places_used.load(SeqCst));
        places.iter().for_each(|place| place.gate.close());
        // Other processes of the tree record on.
        if self.log.control.is_shared.load(Relaxed) == 0 {
            self.log.finalize();
        }
    }

    /// Carries out new commands from outside. If it did, gives the word that `function` has now.
    #[inline]
    pub fn follow_commands(
        &self,
        thread: &Thread,
        attention: Option<&AtomicU64>,
        function: FunctionId,
    ) -> Option<u32> {
        // Both pair with `Log::command`: a call for attention after this swap is seen next time.
        let attention = attention
            .filter(|flag| flag.load(Relaxed) != 0)
            .inspect(|flag| _ = flag.swap(0, SeqCst));
        let commands = self.log.control.commands.load(SeqCst);
        if commands == GLOBALS.commands_seen.load(Relaxed) {
            return None;
        }
        let followed = thread.quietly(|| {
            let mut host = host::try_lock(self)?;
            host.sources.follow_commands();
            // A failure is in the log's notices.
            let _ = host.sources.apply(self, Switch::COMMAND);
            GLOBALS.commands_seen.store(commands, Relaxed);
            Some(host.sources.word(function))
        });
        if let (None, Some(flag)) = (followed, attention) {
            flag.store(1, Relaxed);
        }
        followed
    }

    /// Runs `copy` on the log, and fails if the log was closed meanwhile, when it reads as zeros.
    pub fn copying<T>(&self, copy: impl FnOnce(&Log) -> std::io::Result<T>) -> std::io::Result<T> {
        let copied = copy(self.log)?;
        // Pairs with the store in `retire`, which comes before the mapping is replaced.
        (!self.is_retired.load(SeqCst))
            .then_some(copied)
            .ok_or_else(|| std::io::Error::other("the recording ended during the copy"))
    }

    /// Lets go of the log.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.log.retire();
        self.wipe();
    }

    /// Lets go of the log, and closes it if no other process records into it.
    ///
    /// `sink` is the output, if it still has to be written. A log in memory is also written by its
    /// creator while children go on, since the last of them may never say goodbye.
    pub fn close(
        &self,
        sink: Option<&dyn Sink>,
        is_creator: bool,
        last_words: impl FnOnce(&Log),
    ) -> Result<(), Error> {
        // A thread that is saving a buffer has the file open, and must not find the log gone halfway.
        let is_changing = || self.changes().is_some_and(|changes| changes.load(SeqCst) != 0);
        (0..2000).take_while(|_| is_changing()).for_each(|_| sys::sleep(Duration::from_millis(1)));
        let Ok(apart) = self.log.backing.open_apart() else {
            last_words(self.log);
            let written = sink
                .filter(|sink| is_creator || sink.path().is_some())
                .map_or(Ok(()), |sink| sink.dump(self.log));
            self.retire();
            return written;
        };
        let path = self.log.backing.path();
        self.retire();
        let log = Log::attach(apart.as_raw_fd()).cannot("close the log")?;
        path.inspect(|path| log.backing.set_path(path));
        let mut is_last = sink::is_last(&log);
        while !is_last && is_creator && self.config.wait_forks {
            sys::sleep(Duration::from_millis(5));
            is_last = sink::is_last(&log);
        }
        let live_file = path.filter(|path| !path.starts_with("/proc") && log.backing.is_at(path));
        let written = if is_last {
            last_words(&log);
            sink.map_or(Ok(()), |sink| sink.finish(&log))
        } else {
            log.print_notices();
            sink.filter(|_| is_creator && live_file.is_none())
                .map_or(Ok(()), |sink| sink.dump(&log))
        };
        let is_spent = is_last && written.is_ok() && !sink.is_some_and(Sink::is_continuous);
        if let Some(live_file) = live_file.filter(|path| is_spent && log.backing.is_at(path)) {
            // If it stays, it is a second copy of the log.
            let _ = std::fs::remove_file(live_file);
        }
        log.retire();
        written
    }
}
