//! Frees retired sessions, which a thread that was stopped at any instruction may still point into.
//!
//! Rust code declares its visits, so once there is none, nearly all of a session can go. The machine code
//! declares nothing, but touches only a thread's gate, counters and buffer. Those pages stay, as zeros,
//! until every thread has given up its member or ended.

use std::sync::atomic::Ordering::Relaxed;

use crate::session::member::{Member, Members};
use crate::session::{Session, current};
use crate::sys::mapping::Mapping;
use crate::sys::{self, wait};

/// A signal handler can give up its thread's member while the code that it has interrupted is about to
/// count a call. So the pages of such a member outlast this many more sessions.
const GRACE: u32 = 16;

enum Stage {
    Whole(&'static Session),
    Trimmed { members: Members, _log: Vec<Mapping>, grace: u32 },
}

/// The sessions that have been retired and not yet freed, each with the process that made it.
pub struct Retired(Vec<(u32, Stage)>);

impl Retired {
    pub const fn new() -> Retired {
        Retired(Vec::new())
    }

    /// Adds a retired session, and frees what can be freed.
    ///
    /// # Safety
    ///
    /// The session must have come from [`Session::new`], and only visitors may still use it.
    pub unsafe fn add(&mut self, session: &'static Session) {
        self.0.push((session.created_in, Stage::Whole(session)));
        let pid = sys::pid();
        for (creator, stage) in std::mem::take(&mut self.0) {
            // What came with a fork stays: the thread that forked may point at a member, and the fork
            // has wiped all record of that.
            let left = if creator == pid { stage.advance(pid) } else { Some(stage) };
            self.0.extend(left.map(|left| (creator, left)));
        }
    }
}

impl Stage {
    /// Frees what can be freed now, and gives the rest.
    fn advance(self, pid: u32) -> Option<Stage> {
        match self {
            Stage::Whole(session) if is_visited(session, pid) => Some(self),
            // SAFETY: the caller of `add` has promised that only visitors use it, and it has none.
            Stage::Whole(session) => unsafe { trim(session, pid) }?.advance(pid),
            Stage::Trimmed { ref members, .. } if has_users(members, pid) => Some(self),
            Stage::Trimmed { members, _log, grace } => {
                Some(Stage::Trimmed { members, _log, grace: grace.checked_sub(1)? })
            }
        }
    }
}

/// Whether Rust code may be using a session. If not, none ever will.
fn is_visited(session: &Session, pid: u32) -> bool {
    if current::has_guests() {
        return true;
    }
    let members = session.members.used();
    for member in members {
        // The barrier orders this with the load in `Thread::session`.
        member.is_retired.store(1, Relaxed);
    }
    if members.iter().any(|member| member.is_held(pid)) {
        wait::for_stores();
    }
    members.iter().any(Member::is_visiting)
}

fn has_users(members: &Members, pid: u32) -> bool {
    // A thread gives up its member during a visit.
    members.used().iter().any(|member| member.is_held(pid) || member.is_visiting())
}

/// # Safety
///
/// The session must have come from [`Session::new`], and no Rust code may use it again.
unsafe fn trim(session: &'static Session, pid: u32) -> Option<Stage> {
    // SAFETY: the caller's promise.
    let session = unsafe { Box::from_raw(std::ptr::from_ref(session).cast_mut()) };
    let Session { log, members, .. } = *session;
    let (mut buffers, mut seats) = (Vec::new(), Vec::new());
    let mut counters_end = 0;
    for member in members.used() {
        if member.may_be_in_use(pid) {
            buffers.push(member.buffer.load(Relaxed));
            seats.push(member.gate.timer.call.load(Relaxed).addr());
            counters_end = member.counters_end.load(Relaxed).max(counters_end);
        }
    }
    let grace = if buffers.is_empty() { 0 } else { GRACE };
    Some(Stage::Trimmed {
        _log: log.trim(&buffers, &seats, counters_end),
        members: members.trimmed()?,
        grace,
    })
}
