//! Frees closed sessions, which a thread that was stopped at any instruction may still point into.
//!
//! Rust code declares its [visits](crate::session::visit), so once there is none, nearly all of a session can
//! go. The machine code declares nothing, but touches only a thread's gate, lane and buffer. Those
//! pages stay, as zeros, until every thread has given up its place or ended.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::session::member::{Place, Places};
use crate::session::state::Session;
use crate::session::visit;
use crate::sys::mapping::Mapping;
use crate::sys::sys;

/// A signal handler can give up its thread's place while the code that it has interrupted is about to
/// count a call. So the pages of such a place outlast this many more recordings.
const GRACE: u32 = 16;

enum Stage {
    Whole(&'static Session),
    Trimmed { places: Places, _log: Vec<Mapping>, grace: u32 },
}

/// The sessions that have been closed and not yet freed, each with the process that made it.
pub struct Remains(Vec<(u32, Stage)>);

impl Remains {
    pub const fn new() -> Remains {
        Remains(Vec::new())
    }

    /// Adds a retired session, and frees what can be freed.
    ///
    /// # Safety
    ///
    /// The session must have come from [`Session::new`], and only visitors may still use it.
    pub unsafe fn add(&mut self, session: &'static Session) {
        // What came with a fork stays: the thread that forked may point at a place, and the fork has
        // wiped all record of that.
        let pid = sys::pid();
        self.0.push((session.created_in, Stage::Whole(session)));
        let advance = |(owner, stage): (u32, Stage)| {
            Some((owner, if owner == pid { stage.advance(pid)? } else { stage }))
        };
        self.0 = self.0.drain(..).filter_map(advance).collect();
    }
}

impl Stage {
    /// Frees what can be freed now, and gives the rest.
    fn advance(self, pid: u32) -> Option<Stage> {
        match self {
            Stage::Whole(session) if is_visited(session, pid) => Some(self),
            // SAFETY: the caller of `add` has promised that only visitors use it, and it has none.
            Stage::Whole(session) => unsafe { trim(session, pid) }?.advance(pid),
            Stage::Trimmed { ref places, .. }
                if places.used().iter().any(|one| is_in_use(one, pid)) =>
            {
                Some(self)
            }
            Stage::Trimmed { places, _log, grace } => {
                Some(Stage::Trimmed { places, _log, grace: grace.checked_sub(1)? })
            }
        }
    }
}

/// Whether Rust code may be using a session. If not, none ever will.
fn is_visited(session: &Session, pid: u32) -> bool {
    if visit::has_guests() {
        return true;
    }
    let places = session.places.used();
    for place in places {
        // The barrier orders this with the load in `Visit::begin`.
        place.is_retired.store(1, Relaxed);
    }
    if places.iter().any(|place| place.is_held(pid)) {
        sys::memory_barrier();
    }
    // Pairs with the store in `Visit::drop`.
    places.iter().any(|place| place.visits.load(Acquire) != 0)
}

fn is_in_use(place: &Place, pid: u32) -> bool {
    // A thread gives up its place during a visit. The load pairs with the store in `Visit::drop`.
    place.is_held(pid) || place.visits.load(Acquire) != 0
}

/// # Safety
///
/// The session must have come from [`Session::new`], and no Rust code may use it again.
unsafe fn trim(session: &'static Session, pid: u32) -> Option<Stage> {
    // SAFETY: the caller's promise.
    let Session { log, places, .. } =
        *unsafe { Box::from_raw(std::ptr::from_ref(session).cast_mut()) };
    let (mut buffers, mut lanes_end, mut grace) = (Vec::new(), 0, 0);
    for place in places.used() {
        if place.is_held(pid) || place.was_left_at_event.load(Relaxed) != 0 {
            buffers.push(place.buffer.load(Relaxed));
            lanes_end = place.lanes_end.load(Relaxed).max(lanes_end);
            grace = GRACE;
        }
    }
    Some(Stage::Trimmed {
        _log: log.into_remains(&buffers, lanes_end),
        places: places.trimmed()?,
        grace,
    })
}
