//! The host's state, and the lock that guards it.
//!
//! The lock is held with signals blocked. The loader calls us while it holds its main lock, so under ours
//! only its lock on the list of objects may be taken, never that one. A child that is forked while ours is
//! in use goes on recording, and can change nothing.

use std::ops::{Deref, DerefMut};

use super::handles::Handles;
use super::reclaim::Retired;
use super::unloading;
use crate::config::Patching;
use crate::error::{Error, ErrorKind};
use crate::log::backing::Backing;
use crate::session::Session;
use crate::session::current::Guest;
use crate::session::sources::Sources;
use crate::sys::lock::{Guard, Lock};
use crate::sys::{self, Unobserved, loaded};

/// Adds and removes the sources of loaded objects.
pub type Scan = fn(&mut Sources, &Patching);

pub struct Host {
    pub sources: Sources,
    /// The session that the sources are bound to. They stay so after its finalization until it is
    /// flushed, so that threads still have a next event at which to close their buffers.
    pub bound: Option<&'static Session>,
    pub handles: Handles,
    pub retired: Retired,
    /// The environment is asked once, and never after the program has started a recording itself.
    pub has_tried_environment: bool,
    pub objects: Objects,
    /// The descriptor of its log that `fdr attach` has put into the program's table.
    pub attached_file: Option<Backing>,
}

/// What the host knows of the loader's list of objects.
pub struct Objects {
    /// Only libfdr has one.
    pub scan: Option<Scan>,
    /// What the running recording asks for, or the one that the environment is waiting to start.
    pub patching: Option<Patching>,
    has_scanned: bool,
    /// The process in which the loader was last seen at work.
    changed_in: u32,
}

impl Objects {
    /// Says that the loader is changing its list.
    pub fn note_change(&mut self) {
        self.changed_in = sys::pid();
    }

    /// Whether this is a forked child that has loaded and unloaded nothing. Its list is then as it was, and
    /// may be locked for good: glibc leaves that lock to a thread that the child does not have.
    fn are_inherited(&self) -> bool {
        self.has_scanned && self.changed_in != sys::pid() && !unloading::is_under_way()
    }
}

pub static HOST: Lock<Host> = Lock::new(Host {
    sources: Sources::new(),
    bound: None,
    handles: Handles::new(),
    retired: Retired::new(),
    has_tried_environment: false,
    attached_file: None,
    objects: Objects { scan: None, patching: None, has_scanned: false, changed_in: 0 },
});

/// The host, locked.
pub struct Locked {
    host: Guard<'static, Host>,
    _unobserved: Unobserved,
}

impl Deref for Locked {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Host {
        &mut self.host
    }
}

pub fn lock() -> Result<Locked, Error> {
    const ABANDONED: &str =
        "this process was forked while another thread was changing the recorder";
    let _unobserved = Unobserved::begin();
    if let Some(host) = HOST.lock() {
        return Ok(Locked { host, _unobserved });
    }
    // Some sleds may be left halfway, and a library that is loaded from now on gets no patch.
    let guest = Guest::arrive();
    if let Some(session) = guest.session() {
        session.log.notices().add(format_args!("a child's counts may be too low: {ABANDONED}"));
        for object in session.log.functions().objects() {
            object.mark_all_inexact();
        }
    }
    Err(Error::new(ErrorKind::Unsupported, ABANDONED))
}

/// Runs `change`, if the lock is free and `session`'s code may be patched now. Never waits.
pub fn try_switching(session: &Session, change: &mut dyn FnMut(&mut Sources)) {
    if let Some(mut host) = HOST.try_lock()
        && host.is_bound_to(session)
    {
        unloading::unless_under_way(|| change(&mut host.sources));
    }
}

impl Host {
    pub fn is_bound_to(&self, session: &Session) -> bool {
        self.bound.is_some_and(|bound| std::ptr::eq(bound, session))
    }

    /// The session that is bound and takes events.
    pub fn running(&self) -> Option<&'static Session> {
        self.bound.filter(|session| !session.is_finalized())
    }
}

impl Locked {
    /// Runs `change`, which may read and patch the code of loaded objects, while none can be unloaded.
    pub fn with_code<T>(&mut self, change: impl FnOnce(&mut Sources) -> T) -> T {
        // Only libfdr's sources touch code.
        if self.objects.scan.is_none() || self.objects.are_inherited() {
            return change(&mut self.sources);
        }
        // A thread that forks may be the one that has the loader's list.
        HOST.set_resting(true);
        loaded::frozen(|| {
            HOST.set_resting(false);
            change(&mut self.sources)
        })
    }

    /// Brings the sources up to date with the loaded objects.
    pub fn scan(&mut self) {
        if let Some(scan) = self.objects.scan
            && !self.objects.are_inherited()
        {
            self.objects.note_change();
            let patching = self.objects.patching.clone().unwrap_or(Patching::NOTHING);
            self.with_code(|sources| scan(sources, &patching));
            self.objects.has_scanned = true;
        }
    }

    /// Unpatches all code.
    pub fn unbind(&mut self) {
        self.with_code(Sources::unbind);
        self.bound = None;
        self.objects.patching = None;
    }

    /// The same, if the code is that of this session and that has been finalized.
    pub fn unbind_finalized(&mut self, session: &Session) {
        if self.is_bound_to(session) && session.is_finalized() {
            self.unbind();
        }
    }
}
