//! Which session is recording, and how code that is no member of it gets at it.
//!
//! The host sets it under its lock. A [`Guest`] adds to one count of the process, and while that is above
//! zero no session is freed. Everything here is signal-safe.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use fdr_core::Ticks;
use fdr_core::header::Mode;

use super::state::Session;
use crate::append::gate::SWITCHES_SEEN;
use crate::sys::clock::Clock;

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());
static GUESTS: AtomicUsize = AtomicUsize::new(0);

/// The running session's clock, so that reading it needs no visit. It orders nothing.
static CLOCK: AtomicU8 = AtomicU8::new(NO_CLOCK);
const NO_CLOCK: u8 = 0;
const MONOTONIC: u8 = 1;
const TSC: u8 = 2;

/// Says that the sources are about to be bound to a session, which takes up its switches so far.
pub fn before_binding(session: &Session) {
    // Pairs with `Switches::ask`.
    SWITCHES_SEEN.store(session.log.control().switches.load(SeqCst), Relaxed);
}

/// Makes a session the one that is recording.
pub fn start(session: &'static Session) {
    let log = &session.log;
    if log.mode != Mode::Count {
        CLOCK.store(if log.clock.is_tsc { TSC } else { MONOTONIC }, Relaxed);
    }
    // Pairs with the loads in `address` and `Guest::session`.
    CURRENT.store(std::ptr::from_ref(session).cast_mut(), SeqCst);
}

/// Finalizes a session, unless that has been done. A thread that still sees it finds it finalized.
pub fn finalize(session: &Session) {
    if !session.is_finalized() {
        session.finalize();
        CLOCK.store(NO_CLOCK, Relaxed);
        // Pairs with the same loads as the store in `start`, and comes before `has_guests`.
        CURRENT.store(std::ptr::null_mut(), SeqCst);
    }
}

/// The address of the session that is recording, or null.
#[inline]
pub(super) fn address() -> *const Session {
    // Pairs with the stores in `start` and `finalize`.
    CURRENT.load(Acquire)
}

/// Reads the running session's clock, if it has one.
pub fn now() -> Option<Ticks> {
    match CLOCK.load(Relaxed) {
        NO_CLOCK => None,
        clock => Some(Clock::read(clock == TSC)),
    }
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
        // With the store in `finalize`: either the closer sees this guest, or the guest no session.
        GUESTS.fetch_add(1, SeqCst);
        Guest(())
    }

    /// The session that is recording.
    pub fn session(&self) -> Option<&Session> {
        // SAFETY: the result borrows the guest.
        unsafe { self.lasting_session() }
    }

    /// # Safety
    ///
    /// The result must not be used after the guest has left, other than by a member on a visit.
    pub(super) unsafe fn lasting_session(&self) -> Option<&'static Session> {
        // SAFETY: no session is freed while there is a guest. The load pairs with `start`.
        unsafe { CURRENT.load(SeqCst).as_ref() }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // A signal handler may have forked meanwhile, which zeroes the count.
        let _ = GUESTS.fetch_update(SeqCst, SeqCst, |guests| guests.checked_sub(1));
    }
}
