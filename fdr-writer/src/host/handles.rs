//! The sessions that are running, or finalized and not yet closed, by the handles that name them.

use std::sync::Arc;

use super::service_thread::ServiceThread;
use super::ticker_thread::TickerThread;
use crate::abi::Handle;
use crate::error::{Error, ErrorKind};
use crate::output::{Opener, Output};
use crate::session::thread::Thread;
use crate::session::visit::Visit;
use crate::session::{Session, current};
use crate::sys::mapping::Mapping;
use crate::{arch, sys};

/// What the holder of a handle has.
pub struct OpenHandle {
    pub handle: Handle,
    pub session: &'static Session,
    /// Shared, so that a dump can go on without the host's lock.
    pub output: Option<Arc<dyn Output>>,
    /// Whether the log has been written since it was finalized.
    pub is_flushed: bool,
    /// Nothing for a handle that only joined the session that the environment has started.
    pub ownership: Option<Ownership>,
}

/// What goes with having started a session.
pub struct Ownership {
    pub opener: Opener,
    /// Whether each forked child needs a log of its own.
    pub is_per_process: bool,
    /// The process that made the log, if this one or its ancestor by `fork` did.
    pub creator: Option<u32>,
    pub service: Option<ServiceThread>,
    pub ticker: Option<TickerThread>,
    /// Memory to free for writing the log.
    pub reserve: Option<Mapping>,
}

impl OpenHandle {
    pub fn opener(&self) -> Option<Opener> {
        self.ownership.as_ref().map(|ownership| ownership.opener)
    }

    pub fn is_continuous(&self) -> bool {
        self.output.as_ref().is_some_and(|output| output.is_continuous())
    }

    fn is_running(&self) -> bool {
        self.ownership.is_some() && !self.session.is_finalized()
    }

    /// Stops recording, unless this handle only joined. The caller holds the host's lock.
    pub fn finalize(&self) {
        if self.ownership.is_none() {
            return;
        }
        current::finalize(self.session);
        let Some(thread) = Thread::of_caller() else { return };
        let _visit = Visit::begin(thread);
        if thread.member_of(self.session).is_some() && !thread.is_interrupted(arch::stack_pointer())
        {
            sys::critical_section(|| thread.leave(false));
        }
    }
}

pub struct Handles {
    pub open: Vec<OpenHandle>,
    last: u64,
}

impl Handles {
    pub const fn new() -> Handles {
        Handles { open: Vec::new(), last: 0 }
    }

    /// One that has never been used.
    pub fn fresh(&mut self) -> Handle {
        self.last += 1;
        Handle(self.last)
    }

    /// The running one is the one that started the session, and not one that joined it.
    pub fn get(&mut self, handle: Handle) -> Result<&mut OpenHandle, Error> {
        const NONE: &str =
            "no recording is running; start one, or run the program under `fdr record`";
        let is_it = |open: &&mut OpenHandle| match handle {
            Handle::RUNNING => open.is_running(),
            _ => open.handle == handle,
        };
        self.open.iter_mut().find(is_it).ok_or_else(|| Error::new(ErrorKind::NotRecording, NONE))
    }

    /// Takes one out, finalized, to be closed.
    pub fn take(&mut self, handle: Handle) -> Option<OpenHandle> {
        let index = self.open.iter().position(|open| open.handle == handle)?;
        let open = self.open.remove(index);
        open.finalize();
        Some(open)
    }
}
