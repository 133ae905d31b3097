//! How the recording path keeps its session from being freed, which happens some time after it closes.
//!
//! A member counts its *visits* by plain stores, and whoever frees the session makes those visible with a
//! barrier. Any other thread visits as a guest. Everything here is signal-safe.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use super::current::{self, Guest};
use super::member::Member;
use super::state::Session;
use super::thread::Thread;

/// Keeps the running session, and the one that the thread is a member of, from being freed.
pub struct Visit {
    /// The running one. It must not be used after the visit, other than by a member on a later visit.
    pub(super) session: Option<&'static Session>,
    member: Option<&'static Member>,
    _guest: Option<Guest>,
}

impl Visit {
    #[inline(always)]
    pub fn begin(thread: &Thread) -> Visit {
        let member = thread.member();
        if let Some(member) = member {
            // A signal handler's visits cancel out.
            member.visits.store(member.visits.load(Relaxed).wrapping_add(1), Relaxed);
        }
        // The barrier in `reclaim::is_visited` is the other half of a full fence.
        compiler_fence(SeqCst);
        let current = current::address();
        if let Some(session) = thread.session()
            && std::ptr::eq(session, current)
        {
            return Visit { session: Some(session), member, _guest: None };
        }
        let guest = (!current.is_null()).then(Guest::arrive);
        // SAFETY: the visit keeps the guest, and its field asks the same of those who read it.
        let session = guest.as_ref().and_then(|guest| unsafe { guest.lasting_session() });
        Visit { session, member, _guest: guest }
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        if let Some(member) = self.member {
            // A `fork` may have zeroed the count.
            let visits = member.visits.load(Relaxed).saturating_sub(1);
            // Pairs with the loads in `reclaim`.
            member.visits.store(visits, Release);
        }
    }
}
