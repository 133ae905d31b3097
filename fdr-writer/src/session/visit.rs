//! How Rust code on the recording path gets at the session, which is freed some time after it closes.
//!
//! A *visit* keeps the session from being freed. A thread with a place counts its visits there, by
//! plain stores, and the closer makes those visible with a barrier. Any other thread is a *guest*, and
//! adds to one count of the process. Everything here is signal-safe.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize, compiler_fence};

use fdr_core::Ticks;
use fdr_core::header::Mode;

use super::member::Place;
use super::state::Session;
use super::thread::Thread;
use crate::sys::clock::Clock;

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());
/// Whether the running session has a clock, and which: so reading it needs no visit. Orders nothing.
static CLOCK: AtomicU8 = AtomicU8::new(0);
static GUESTS: AtomicUsize = AtomicUsize::new(0);

/// Makes a session the one that is recording, or none. The caller holds the host's lock.
pub fn set_current(session: Option<&'static Session>) {
    let timed = session.filter(|session| session.log.mode != Mode::Count);
    CLOCK.store(timed.map_or(0, |session| 1 + u8::from(session.log.clock.is_tsc)), Relaxed);
    // Pairs with the loads in `Visit::begin` and `Guest::session`, and comes before `has_guests`.
    CURRENT.store(session.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut(), SeqCst);
}

/// Reads the running session's clock, if it has one.
pub fn now() -> Option<Ticks> {
    CLOCK.load(Relaxed).checked_sub(1).map(|is_tsc| Clock::read(is_tsc != 0))
}

/// Whether a guest may have a session that was recording, or was the host's, before this call.
pub fn has_guests() -> bool {
    // Pairs with both changes of the count in `Guest`.
    GUESTS.load(SeqCst) != 0
}

/// In a forked child, which has none of the parent's other threads.
pub fn forget_guests() {
    GUESTS.store(0, SeqCst);
}

/// Keeps every session from being freed.
pub struct Guest(());

impl Guest {
    pub fn arrive() -> Guest {
        // With the store in `set_current`: either the closer sees this guest, or the guest no session.
        GUESTS.fetch_add(1, SeqCst);
        Guest(())
    }

    /// The session that is recording. It must not be used after the guest has left.
    pub fn session(&self) -> Option<&'static Session> {
        // SAFETY: no session is freed while there is a guest. The load pairs with `set_current`.
        unsafe { CURRENT.load(SeqCst).as_ref() }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // A signal handler may have forked meanwhile, which zeroes the count.
        let _ = GUESTS.fetch_update(SeqCst, SeqCst, |guests| guests.checked_sub(1));
    }
}

/// Keeps the running session, and the one in which the thread has its place, from being freed.
pub struct Visit {
    /// It must not be used after the visit, other than by a thread with a place in it, on a later visit.
    pub session: Option<&'static Session>,
    place: Option<&'static Place>,
    _guest: Option<Guest>,
}

impl Visit {
    #[inline(always)]
    pub fn begin(thread: &Thread) -> Visit {
        let place = thread.own_place();
        if let Some(place) = place {
            // A signal handler's visits cancel out.
            place.visits.store(place.visits.load(Relaxed).wrapping_add(1), Relaxed);
        }
        // The closer's `memory_barrier` is the other half of a full fence.
        compiler_fence(SeqCst);
        // Pairs with the store in `set_current`.
        let current = CURRENT.load(Acquire);
        if let Some(session) = thread.session().filter(|&own| std::ptr::eq(own, current)) {
            return Visit { session: Some(session), place, _guest: None };
        }
        let guest = (!current.is_null()).then(Guest::arrive);
        Visit { session: guest.as_ref().and_then(Guest::session), place, _guest: guest }
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        if let Some(place) = self.place {
            // Pairs with the load in `remains::is_visited`. A `fork` may have zeroed the count.
            let visits = place.visits.load(Relaxed).saturating_sub(1);
            place.visits.store(visits, Release);
        }
    }
}
