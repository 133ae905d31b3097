//! Begins and ends the session of `fdr attach`. All of it runs on the agent, and prints nothing: the program's
//! stderr is its own.

use std::ffi::OsStr;
use std::sync::atomic::Ordering::Relaxed;

use super::lock::lock;
use super::start;
use crate::abi::Handle;
use crate::config::{self, Patching};
use crate::error::{Context, Error, ErrorKind};
use crate::output::{self, Opened, Opener, inherit};
use crate::session::Session;
use crate::session::thread::Thread;
use crate::sys::{self, Descriptor, own_table};

/// Keeps the environment from starting a recording: it was meant for the program's start, if for fdr at all.
pub fn ignore_environment() {
    if let Ok(mut host) = lock() {
        host.has_tried_environment = true;
    }
}

/// Makes the calling thread, which takes no signal, one that is never recorded.
pub fn become_agent() {
    Thread::dedicate();
}

/// Keeps the files that the agent opens from here on out of the program's sight.
pub fn step_aside() {
    own_table::take(None);
}

/// The same, once it has closed the descriptor that [`begin`] has left in the program's table.
pub fn take_back_descriptor() -> Result<(), Error> {
    drop(lock()?.attached_file.take());
    step_aside();
    Ok(())
}

/// What a recording with these options asks to have patched.
pub fn patching(options: &str) -> Result<Patching, Error> {
    Ok(config::parse(options)?.patch)
}

/// Joins the log that a value of `FDR_LOG` leads to, or `sent`, and turns the functions on. The agent
/// must share the program's descriptors, and does not afterwards.
pub fn begin(value: &OsStr, sent: Option<Descriptor>) -> Result<(), Error> {
    // Under the lock from here on, so that no child is forked that has the log without the session.
    let mut host = lock()?;
    if host.handles.get(Handle::RUNNING).is_ok() {
        let why = "it is already recording; `fdr snapshot` saves what it has";
        return Err(Error::new(ErrorKind::AlreadyRecording, why));
    }
    let log = inherit::join_through(value, sent).cannot("open the log")?;
    let config = log.config()?;
    host.attached_file = Some(log.backing.alias());
    own_table::take(log.backing.number());
    host.has_tried_environment = true;
    host.objects.note_change();
    let output = Some(output::supervised(&log));
    let opened = Opened { log, output, joined: true, is_per_process: false };
    start::begin(&mut host, opened, config, Opener::Attacher).map(drop)
}

/// A session that has turned its functions off. It lets go of its log when this is dropped, so a child that is
/// forked until then can be found by that log, and released too.
pub struct Ended(&'static Session);

/// Ends the session of `fdr attach`, if there is one.
pub fn end() -> Result<Option<Ended>, Error> {
    let mut host = lock()?;
    let Some(own) = host.handles.open.iter().find(|open| open.opener() == Some(Opener::Attacher))
    else {
        return Ok(None);
    };
    let session = own.session;
    own.finalize();
    host.unbind_finalized(session);
    Ok(Some(Ended(session)))
}

impl Ended {
    /// Whether some pages would have to stay for a thread that may still point into them.
    pub fn has_members(&self) -> bool {
        let pid = sys::pid();
        self.0.members.used().iter().any(|member| member.may_be_in_use(pid))
    }

    /// Whether some member is in the session's Rust code, or in what that has called.
    pub fn is_visited(&self) -> bool {
        self.0.members.used().iter().any(|member| member.is_visiting())
    }

    /// Takes their membership from the threads with these thread pointers. Makes no system call.
    ///
    /// # Safety
    ///
    /// They must be those of threads of the C library. Every thread must stand still outside the recorder, and no
    /// signal handler may return there.
    pub unsafe fn dismiss(&self, thread_pointers: impl Iterator<Item = usize>) {
        // SAFETY: the caller's promise.
        for thread in thread_pointers.filter_map(|pointer| unsafe { Thread::of_other(pointer) }) {
            thread.be_dismissed_from(self.0);
        }
        for member in self.0.members.used() {
            // Only this thread looks at it again.
            member.was_left_at_event.store(0, Relaxed);
        }
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        let session = self.0;
        session.wait_for_changes();
        let Ok(mut host) = lock() else { return };
        // The program may have joined the session, and then has a handle too.
        host.handles.open.retain(|open| !std::ptr::eq(open.session, session));
        session.retire();
        // SAFETY: the host has forgotten the session, which has no service. One agent works at a time, so
        // no other has it.
        unsafe { host.retired.add(session) };
    }
}
