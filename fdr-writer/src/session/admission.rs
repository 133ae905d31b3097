//! Lets an event into the running session: finds the thread's place there, follows switches, and counts the call.
//!
//! Nothing here locks, allocates, panics or changes `errno`, and all of it may run in a signal handler.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::FunctionId;
use fdr_core::header::Mode;
use fdr_core::record::{CallKind, MetaKind};
use zerocopy::IntoBytes;

use super::current::Guest;
use super::state::Session;
use super::thread::Thread;
use super::visit::Visit;
use super::{append, switching};
use crate::abi::Call;
use crate::append::site_word;
use crate::sys::{cold_path, critical_section};

/// A visit to the running session. Closes the buffer of one that has ended.
#[inline(always)]
fn visit_running(thread: &Thread, stack: u64) -> Option<(&'static Session, Visit)> {
    let visit = Visit::begin(thread);
    if visit.session.is_none() && thread.member().is_some() && !thread.is_interrupted(stack) {
        critical_section(|| thread.leave(true));
    }
    Some((visit.session?, visit))
}

/// Counts an event of a task that may not use the thread's state, and the call that it begins, if any.
#[cold]
pub fn count_as_guest(entered: Option<FunctionId>) {
    let guest = Guest::arrive();
    let Some(session) = guest.session() else { return };
    if let Some(function) = entered {
        session.log.counters().count_shared(function);
    }
    if session.log.mode != Mode::Count {
        session.log.totals().lost_events.fetch_add(1, Relaxed);
    }
}

/// Passes over a call that begins inside the recorder. That is most likely the recorder's own, of a
/// function that the program has replaced. But the signals of faults cannot be blocked, so it may be a
/// handler's, and the function's count is a lower bound from now on.
#[cold]
fn pass_over(thread: &Thread, function: FunctionId) {
    if thread.takes_no_signal.get() {
        return;
    }
    // What follows may call such a function itself.
    thread.takes_no_signal.set(true);
    let guest = Guest::arrive();
    if let Some(session) = guest.session() {
        session.log.functions().mark_inexact(function);
    }
    thread.takes_no_signal.set(false);
}

/// Whether the thread may now look for a member or for counters in `session`.
fn may_join(thread: &Thread, session: &Session, stack: u64) -> bool {
    // Becoming a member may close the buffer that an interrupted append is writing to.
    let is_safe = thread.member_of(session).is_some() || !thread.is_interrupted(stack);
    is_safe
        && !session.is_finalized()
        && thread.may_retry_in(session)
        && session.has_stack_to_spare()
}

/// The thread's counters in `session`, if it has them with one for `function`.
#[inline(always)]
fn own_counters(
    thread: &Thread,
    session: &'static Session,
    function: FunctionId,
) -> Option<&'static [AtomicU64]> {
    let ids = thread.member_of(session)?.gate.id_limit.load(Relaxed);
    // SAFETY: `Thread::join` sets the counters before the limit, which is their number. A signal
    // handler can only have swapped them for more. The visit keeps them mapped.
    (function.0 < ids)
        .then(|| unsafe { std::slice::from_raw_parts(thread.counters.get(), ids as usize) })
}

/// The same, getting them if need be.
#[inline(always)]
fn counters(
    thread: &Thread,
    session: &'static Session,
    function: FunctionId,
    stack: u64,
) -> Option<&'static [AtomicU64]> {
    if let Some(counters) = own_counters(thread, session, function) {
        return Some(counters);
    }
    cold_path();
    if may_join(thread, session, stack) {
        critical_section(|| thread.join(session, function));
    }
    own_counters(thread, session, function)
}

/// A visit to the running session with the thread joined to it, unless the session keeps only counts or
/// the event is the recorder's own.
#[inline(always)]
pub fn visit_timed(thread: &Thread, stack: u64) -> Option<(&'static Session, Visit)> {
    if thread.is_inside() {
        return None;
    }
    let (session, visit) = visit_running(thread, stack)?;
    if session.log.mode == Mode::Count {
        return None;
    }
    counters(thread, session, FunctionId(0), stack);
    Some((session, visit))
}

/// Counts the entry and the exit of a call as lost. Whether there would have been a call is not known.
#[cold]
pub fn lose_call(function: FunctionId) {
    let guest = Guest::arrive();
    let Some(session) = guest.session() else { return };
    session.log.functions().mark_inexact(function);
    if session.log.mode != Mode::Count {
        session.log.totals().lost_events.fetch_add(2, Relaxed);
    }
}

/// An event of a function that is on, during a visit to the running session.
pub struct Admitted {
    pub thread: &'static Thread,
    pub session: &'static Session,
    /// The function's present site word.
    pub word: u32,
    _visit: Visit,
}

#[inline(always)]
fn is_uncounted(call: &Call<'_>) -> bool {
    Call::kind(call.what) == CallKind::Entry && call.what & Call::COUNTED == 0
}

/// Nothing if the event is not to be recorded, or has been counted as one that cannot be.
#[inline(always)]
pub fn admit(call: &Call<'_>) -> Option<Admitted> {
    let function = FunctionId(call.word & site_word::ID);
    if call.word & site_word::INVALID != 0 || function.0 == 0 {
        return None;
    }
    let mut word = call.word;
    let Some(thread) = Thread::of_caller() else {
        if site_word::is_on(word) {
            count_as_guest(is_uncounted(call).then_some(function));
        }
        return None;
    };
    if thread.is_inside() {
        if is_uncounted(call) {
            pass_over(thread, function);
        }
        return None;
    }
    let (session, visit) = visit_running(thread, call.stack)?;
    let attention = own_counters(thread, session, FunctionId(0)).and_then(<[_]>::first);
    if let Some(switched) = switching::follow_outside(session, attention, function) {
        // An entry that has been counted is recorded too, so that the two agree.
        if is_uncounted(call) || !site_word::is_on(word) {
            word = switched;
        }
    }
    if !site_word::is_on(word) {
        // For a member, the machine code can look for switches alone.
        if thread.member_of(session).is_none() && may_join(thread, session, call.stack) {
            critical_section(|| thread.become_member(session));
        }
        switching::sample_paused(session, thread, function);
        return None;
    }
    Some(Admitted { thread, session, word, _visit: visit })
}

impl Admitted {
    #[inline(always)]
    pub fn function(&self) -> FunctionId {
        FunctionId(self.word & site_word::ID)
    }

    /// Joins the thread to the session, and counts the call if this is its entry. Gives the thread's counters.
    #[inline(always)]
    pub fn count(&self, call: &Call<'_>) -> Option<&'static [AtomicU64]> {
        let function = self.function();
        let counters = counters(self.thread, self.session, function, call.stack);
        if is_uncounted(call) {
            if let Some(count) = counters.and_then(|counts| counts.get(function.0 as usize)) {
                // Counts order nothing.
                count.fetch_add(1, Relaxed);
            } else {
                self.session.log.counters().count_shared(function);
            }
        }
        counters
    }

    /// Does what comes between that and the event's record. Says whether the session keeps records.
    #[inline(always)]
    pub fn prepare_record(&self, stack: u64) -> bool {
        let Admitted { thread, session, .. } = *self;
        if session.log.mode == Mode::Count {
            return false;
        }
        if let Some((parent, point)) = thread.take_fork_point(session)
            && session.log.watch().is_present()
        {
            let head = (MetaKind::FORKED, parent.into());
            append::metadata(thread, session, stack, head, point.as_bytes());
        }
        if let Some(member) = thread.member() {
            member.add_slow_events(1);
        }
        true
    }
}
