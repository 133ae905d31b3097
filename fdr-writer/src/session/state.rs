//! One process's part in one recording, from its start to the closing of its log.
//!
//! The host makes it and closes it. Threads [visit](super::visit) it, and once none can any more it is
//! [freed](super::remains).

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use fdr_core::FunctionId;
use fdr_core::header::Mode;
use fdr_core::table::Switch;

use super::budget::{Budget, PausedSample};
use super::member::Places;
use super::thread::Thread;
use super::triggers::Watches;
use super::visit;
use crate::Error;
use crate::arch::{self, GLOBALS};
use crate::config::Config;
use crate::error::Context;
use crate::host::lock as host;
use crate::log::Log;
use crate::output::{self as sink, Sink};
use crate::sys::identity::{self, Owner};
use crate::sys::mapping::Mapping;
use crate::sys::sys;

/// Counts the process's forks, for a session to tell that a child may have its log. The host's
/// lock orders it.
pub static FORKS: AtomicU64 = AtomicU64::new(0);

pub struct Session {
    pub log: Log,
    pub config: Config,
    /// Tells it from the earlier sessions of this process. Never zero.
    pub serial: u64,
    /// The id of the process that made it, of which this one may be a forked child.
    pub created_in: u32,
    forks_before: u64,
    pub program: u32,
    pub image: u32,
    /// What every thread's flags start from.
    pub thread_flags: u32,
    pub min_ticks: u32,
    pub watches: Watches,
    pub budget: Option<Budget>,
    pub paused: PausedSample,
    pub places: Places,
    /// The address of a buffer whose slot is [covered](Self::cover_slot), and where that slot is meanwhile.
    covered: [AtomicUsize; 2],
    is_finalized: AtomicBool,
    is_retired: AtomicBool,
}

impl Session {
    pub fn new(log: Log, config: Config, serial: u64) -> Result<&'static Session, Error> {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let session = Session {
            places: Places::new().cannot("map the threads' state")?,
            serial,
            created_in: sys::pid(),
            forks_before: FORKS.load(Relaxed),
            program: log.program(&identity::executable()),
            image: identity::image(),
            thread_flags: flag(Thread::NO_RSEQ, !arch::prepare())
                | flag(Thread::SLOW_CLOCK, !log.clock.is_tsc)
                | flag(Thread::COUNT_ONLY, log.mode == Mode::Count),
            min_ticks: u32::try_from(log.header().min_duration.get()).unwrap_or(u32::MAX),
            watches: Watches::new(),
            budget: config.budget.map(|fraction| Budget::new(fraction, log.clock)),
            paused: PausedSample::default(),
            log,
            config,
            covered: Default::default(),
            is_finalized: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
        };
        session.process();
        Ok(Box::leak(Box::new(session)))
    }

    /// Makes this the session that is recording. The caller holds the host's lock.
    pub fn start(&'static self) {
        // Binding the sources, which comes next, takes up the commands so far.
        GLOBALS.commands_seen.store(self.log.control().commands.load(SeqCst), Relaxed);
        visit::set_current(Some(self));
    }

    /// This process. In a forked child, the first call makes it known to the log. Signal-safe.
    #[inline]
    pub fn process(&self) -> Owner {
        let known = &self.places.process().identity;
        // The value is all that there is to see.
        if known.load(Relaxed) == 0 {
            let me = Owner::this_process();
            if known.compare_exchange(0, me.0, Relaxed, Relaxed).is_ok() {
                if me.pid() != self.created_in {
                    self.log.control().is_shared.store(1, Relaxed);
                }
                self.log.register_process(me);
            }
        }
        Owner(known.load(Relaxed))
    }

    /// Whether no other process is known to have the log. A child that was forked without the C
    /// library's handlers is known from its first call on.
    fn is_alone(&self) -> bool {
        (sys::pid(), FORKS.load(Relaxed)) == (self.created_in, self.forks_before)
            && self.log.control().is_shared.load(Relaxed) == 0
    }

    /// Marks a change of buffers as under way, unless the session is finalized. Signal-safe.
    pub fn begin_change(&self) -> Option<impl Drop> {
        struct Change<'a>(&'a AtomicU64);
        impl Drop for Change<'_> {
            fn drop(&mut self) {
                // Pairs with the load in `close`.
                self.0.fetch_sub(1, SeqCst);
            }
        }
        let change = Change(&self.places.process().changes);
        // With the store in `finalize`: either `close` sees this change, or it sees the flag.
        change.0.fetch_add(1, SeqCst);
        (!self.is_finalized()).then_some(change)
    }

    /// For the child of a signal handler that has interrupted an append, where no kernel restarts it.
    /// The append will go on, and must not reach the parent's buffer.
    ///
    /// # Safety
    ///
    /// The process must have one thread, with signals blocked.
    pub unsafe fn cover_slot(&self, buffer: usize) {
        self.uncover_slot();
        // SAFETY: the caller's promise.
        if let Some(aside) = unsafe { self.log.cover_slot(buffer) } {
            // The creation of any other thread orders these.
            self.covered[0].store(buffer, Relaxed);
            self.covered[1].store(aside, Relaxed);
        }
    }

    /// Undoes that, before a thread of the child first uses the ring. Signal-safe.
    pub fn uncover_slot(&self) {
        if self.covered[1].load(Relaxed) != 0
            && let aside @ 1.. = self.covered[1].swap(0, Relaxed)
        {
            // SAFETY: `cover_slot` stored these two, and the swap gives them out once.
            unsafe { self.log.uncover_slot(self.covered[0].load(Relaxed), aside) };
        }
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
        visit::set_current(None);
        for place in self.places.used() {
            place.gate.close();
        }
        // Other processes of the tree record on. Whoever joins later takes the log's lock first,
        // which orders this.
        if self.is_alone() {
            self.log.control().closed.store(1, Relaxed);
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
        let commands = self.log.control().commands.load(SeqCst);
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
        let copied = copy(&self.log);
        // Pairs with the store in `retire`, which comes before the mapping is replaced.
        if self.is_retired.load(SeqCst) {
            return Err(std::io::Error::other("the recording ended during the copy"));
        }
        copied
    }

    /// Lets go of the log.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.uncover_slot();
        self.log.retire();
    }

    /// Lets go of the log, and closes it if no other process records into it.
    ///
    /// `sink` is the output, if it still has to be written. A log in memory is also written by its
    /// creator while children go on, since the last of them may never say goodbye. `reserve` is
    /// freed for the writing.
    pub fn close(
        &self,
        sink: Option<&dyn Sink>,
        is_creator: bool,
        reserve: Option<Mapping>,
        last_words: impl FnOnce(&Log),
    ) -> Result<(), Error> {
        // A thread that is saving a buffer has the file open, and must not find the log gone halfway.
        for _ in 0..2000 {
            if self.places.process().changes.load(SeqCst) == 0 {
                break;
            }
            sys::sleep(Duration::from_millis(1));
        }
        // The session's own mapping holds a lock that children share, so only another can tell who is last.
        let apart = self.log.backing.open_apart().and_then(|file| Log::attach(file.as_raw_fd()));
        drop(reserve);
        let Ok(log) = apart else {
            let written = self.close_from_own_mapping(sink, is_creator, last_words);
            self.retire();
            return written;
        };
        if let Some(path) = self.log.backing.path() {
            log.backing.set_path(path);
        }
        self.retire();
        let mut is_last = sink::is_last(&log);
        while !is_last && is_creator && self.config.wait_forks {
            sys::sleep(Duration::from_millis(5));
            is_last = sink::is_last(&log);
        }
        if is_last {
            last_words(&log);
            return sink::finish(&log, sink);
        }
        log.print_notices();
        match sink {
            Some(sink) if is_creator && log.backing.live_file().is_none() => sink.dump(&log),
            _ => Ok(()),
        }
    }

    /// Where the log has no file, or the process no room for a second mapping.
    fn close_from_own_mapping(
        &self,
        sink: Option<&dyn Sink>,
        is_creator: bool,
        last_words: impl FnOnce(&Log),
    ) -> Result<(), Error> {
        last_words(&self.log);
        match sink {
            _ if self.is_alone() => sink::finish(&self.log, sink),
            Some(sink) if is_creator || sink.path().is_some() => sink.dump(&self.log),
            _ => Ok(()),
        }
    }
}
