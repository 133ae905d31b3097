//! Records the polls and the end of an async call, and keeps it among the pending ones meanwhile.
//!
//! A call gets no TaskEnd record unless one session has timed every poll, since its numbers would be too low. Its polls
//! are still recorded.

use std::sync::atomic::Ordering::Relaxed;

use fdr_core::Ticks;
use fdr_core::record::CallKind;
use zerocopy::IntoBytes;

use super::account::{Account, Turn};
use super::listing;
use super::open::{self, OpenPoll, number_at};
use crate::abi::{Bytes, Call, Origin, PENDING, TaskState, UNTIMED};
use crate::append::site_word;
use crate::arch;
use crate::log::coarse;
use crate::session::admission::{Admitted, admit, visit_timed};
use crate::session::append::{self, CallRecord};
use crate::session::firing;
use crate::session::member::Member;
use crate::session::state::Session;
use crate::session::thread::Thread;
use crate::session::visit::Visit;

#[inline(always)]
pub fn is_span(call: &Call<'_>) -> bool {
    call.what & Call::SPAN != 0
}

/// The time by the clock that a function's calls go by.
fn now(session: &Session, word: u32) -> Ticks {
    if session.triggers.of(word).is_timed() {
        session.log.clock.now()
    } else {
        coarse::stamp(&session.log)
    }
}

/// The call that the thread is polling.
#[inline(never)]
pub fn origin(thread: &Thread) -> Origin {
    let _visit = Visit::begin(thread);
    let (Some(session), Some(member)) = (thread.session(), thread.member()) else {
        return Origin::default();
    };
    // SAFETY: it is this function's own stack pointer.
    unsafe { session.futures.forget_left(&member.open_polls, arch::stack_pointer()) };
    member
        .open_polls
        .innermost()
        .map_or(Origin::default(), |poll| open::origin(session.epoch(), poll.number))
}

pub extern "C" fn origin_of(state: &TaskState) -> Origin {
    let account = Account::of(state);
    open::origin(account.epoch(), account.number())
}

pub extern "C" fn set_spawner(origin: Origin, is_entered: bool) {
    let Some(thread) = Thread::of_caller() else { return };
    let Some((session, _visit)) = visit_timed(thread, arch::stack_pointer()) else { return };
    let (number @ 1.., Some(member)) =
        (number_at(origin, session.epoch()), thread.member_of(session))
    else {
        return;
    };
    if is_entered {
        member.open_polls.push(OpenPoll { number, root: 0, span: 0 });
    } else {
        member.open_polls.remove(number);
    }
}

/// Counts and records the entry of a poll that its account has counted.
#[inline(never)]
pub fn begin(account: &Account, turn: Turn, call: &Call<'_>, origin: Origin) {
    let is_first = turn.is_first && call.what & Call::COUNTED == 0;
    let call = Call { what: if is_first { call.what } else { call.what | Call::COUNTED }, ..*call };
    if let Some(event) = admit(&call) {
        event.count(&call);
        if event.prepare_record(call.stack) {
            return record_entry(&event, account, turn, &call, origin, is_first);
        }
    }
    if turn.is_opener {
        account.set(Account::UNTIMED, true);
    }
}

/// The thread's member, made ready for polls that do not come here.
fn prepared_member(event: &Admitted) -> Option<&'static Member> {
    let Admitted { thread, session, .. } = *event;
    let member = thread.member_of(session)?;
    // Only this thread uses them.
    member.poller.pid.store(session.process().pid(), Relaxed);
    member.poller.program.store(session.program, Relaxed);
    member.poller.thread.store(thread.buffer_place()[0], Relaxed);
    member.poller.epoch.store(session.epoch(), Relaxed);
    member.counters_end.store(session.log.pending().end(), Relaxed);
    Some(member)
}

fn append_entry(event: &Admitted, call: &Call<'_>, poll: OpenPoll, is_first: bool) -> Ticks {
    let record = call_record(event.word, CallKind::Entry, call);
    append::call_with(event.thread, event.session, &record, poll.words(), |_| poll.record(is_first))
}

#[inline(always)]
pub fn call_record<'a>(word: u32, kind: CallKind, call: &Call<'a>) -> CallRecord<'a> {
    CallRecord { kind, word, stack: call.stack, extra: call.extra.get(), filtered_events: None }
}

fn look_at_trigger(event: &Admitted, call: &Call<'_>, kind: CallKind, now: Ticks) {
    if event.word >> site_word::TRIGGER_SHIFT != 0 {
        let call = Call { word: event.word, what: call.what | Call::POLL, ..*call };
        firing::at_call(event.session, event.thread, &call, kind, now);
    }
}

/// Records the entry of a poll that has been counted, here and in its account.
pub fn record_entry(
    event: &Admitted,
    account: &Account,
    turn: Turn,
    call: &Call<'_>,
    origin: Origin,
    is_first: bool,
) {
    let Admitted { thread, session, .. } = *event;
    let epoch = session.epoch();
    let open = prepared_member(event).map(|member| &member.open_polls);
    let is_new = !account.is_of(epoch);
    if turn.is_opener {
        if is_new {
            account.enroll(epoch, thread.take_call_number(session), is_first);
            account.set(Account::HAS_PRELUDE, call.what & Call::PRELUDE != 0);
        }
        // A span is entered anywhere, and belongs where it was entered first.
        if let (Some(open), true) = (open, is_new || !is_span(call)) {
            // SAFETY: a site hands in its own stack pointer.
            unsafe { session.futures.forget_left(open, call.stack) };
            account.link(open.innermost(), number_at(origin, epoch));
        }
    } else if is_new {
        // The opener has yet to number it, or has left it to an earlier session.
        session.log.totals().lost_events.fetch_add(2, Relaxed);
        return;
    }
    let poll = account.poll(if is_span(call) { event.word } else { 0 });
    let now = append_entry(event, call, poll, is_first);
    if let Some(open) = open {
        open.push(poll);
    }
    if turn.is_opener {
        account.become_busy(now);
        listing::show_since(session, account, Ticks(0));
    }
    look_at_trigger(event, call, CallKind::Entry, now);
}

/// Records the exit of a poll, and with an outcome the call's end.
#[inline(never)]
pub fn end(account: &Account, call: &Call<'_>, outcome: u32) {
    let call = Call { what: call.what | CallKind::Exit as u32, ..*call };
    if let Some(event) = admit(&call) {
        event.count(&call);
        if event.prepare_record(call.stack) {
            return record_exit(&event, account, &call, outcome);
        }
    }
    miss_exit(account, &call, outcome);
}

/// Ends a poll whose exit is not recorded.
fn miss_exit(account: &Account, call: &Call<'_>, outcome: u32) {
    let visit =
        Thread::of_caller().and_then(|thread| Some((thread, visit_timed(thread, call.stack)?)));
    let own = visit.as_ref().filter(|(_, (session, _))| account.is_of(session.epoch()));
    if let Some(&(thread, (session, _))) = own
        && let Some(member) = thread.member_of(session)
        && (is_span(call) || account.has(Account::IS_ENTERED))
    {
        member.open_polls.remove(account.number());
    }
    account.close(|| {
        account.set(Account::UNTIMED, true);
        account.set(Account::IS_ENTERED, false);
        let Some(&(thread, (session, _))) = own else { return };
        if outcome == PENDING {
            listing::show_since(session, account, now(session, call.word));
        } else {
            listing::remove(thread, session, account);
        }
    });
}

fn append_exit(event: &Admitted, call: &Call<'_>) -> Ticks {
    append::call(event.thread, event.session, &call_record(event.word, Call::kind(call.what), call))
}

/// Records the exit of a poll that has no account.
pub fn record_bare_exit(event: &Admitted, call: &Call<'_>) {
    look_at_trigger(event, call, Call::kind(call.what), append_exit(event, call));
}

/// The same for one that has, and with an outcome the call's end.
pub fn record_exit(event: &Admitted, account: &Account, call: &Call<'_>, outcome: u32) {
    let Admitted { thread, session, word, .. } = *event;
    let is_own = account.is_of(session.epoch());
    let is_entered = is_span(call) || account.has(Account::IS_ENTERED);
    let member = if is_own && is_entered { prepared_member(event) } else { None };
    let inside = member.and_then(|member| member.open_polls.remove(account.number()));
    // A span may be left on a thread that has not entered it.
    if !is_entered || is_span(call) && inside.is_none() {
        return miss_exit(account, call, outcome);
    }
    // An exit does not say which span of its callsite it ends, so the inner ones are left and entered again.
    let namesakes = inside.into_iter().flatten().filter(|poll| poll.span == word);
    let bare = Call { extra: Bytes::new(&[]), ..*call };
    for _ in namesakes.clone() {
        append_exit(event, &bare);
    }
    let ends = outcome < UNTIMED && is_own && !account.has(Account::UNTIMED);
    let record = call_record(word, Call::kind(call.what), call);
    let more = if ends { account.end_words() } else { 0 };
    let end = |now| account.end_record(now, now, record.function().0, outcome);
    let now = append::call_with(thread, session, &record, more, end);
    for poll in namesakes {
        append_entry(event, &bare, poll, false);
    }
    look_at_trigger(event, call, record.kind, now);
    account.close(|| {
        account.set(Account::IS_ENTERED, false);
        if is_own && outcome == PENDING {
            account.add_busy(now);
            listing::show(event, account);
        } else if is_own {
            listing::remove(thread, session, account);
        }
    });
    if ends {
        firing::at_end(session, thread, word, account.start(), now);
    }
}

/// Records that a call has ended outside a poll.
#[inline(never)]
pub fn end_outside(account: &Account, call: &Call<'_>, outcome: u32) {
    let Some(thread) = Thread::of_caller() else { return };
    let Some((session, _visit)) = visit_timed(thread, call.stack) else { return };
    if !account.is_of(session.epoch()) {
        return;
    }
    if site_word::is_on(call.word) && !account.has(Account::UNTIMED) {
        let end = if is_span(call) { account.since() } else { now(session, call.word) };
        let words = account.end_record(account.since(), end, call.word & site_word::ID, outcome);
        append::timeless(thread, session, call.stack, words[1..=account.end_words()].as_bytes());
        firing::at_end(session, thread, call.word, account.start(), end);
    }
    listing::remove(thread, session, account);
}
