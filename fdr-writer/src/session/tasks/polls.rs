//! Records the polls and the end of an async call, and keeps it among the pending ones meanwhile.
//!
//! A call gets no TaskEnd record unless one session has timed every poll, since its numbers would be too low. Its polls
//! are still recorded.

use fdr_core::Ticks;
use fdr_core::record::{CallKind, MetaKind, TaskEnd, Word};
use fdr_core::tasks::{Links, NUMBER_BITS};
use zerocopy::IntoBytes;

use super::account::{Account, Turn};
use super::listing;
use super::open::OpenPoll;
use crate::abi::{Bytes, Call, Origin, PENDING, TaskState, UNTIMED};
use crate::append::site_word;
use crate::arch;
use crate::session::admission::{Admitted, admit, visit_timed};
use crate::session::append::{self, CallRecord};
use crate::session::firing;

use crate::session::thread::Thread;
use crate::session::visit::Visit;

#[inline(always)]
fn is_span(call: &Call<'_>) -> bool {
    call.what & Call::SPAN != 0
}

/// The number of the call at an origin, or zero if that is of another session.
#[inline(always)]
fn number_at(origin: Origin, epoch: u32) -> u64 {
    let number = origin.0 ^ u64::from(epoch) << NUMBER_BITS;
    if number >> NUMBER_BITS == 0 { number } else { 0 }
}

pub extern "C" fn origin() -> Origin {
    let Some(thread) = Thread::of_caller() else { return Origin::default() };
    // Most calls are made outside any poll, and need no visit.
    if thread.member().is_none_or(|member| member.open_polls.innermost().is_none()) {
        return Origin::default();
    }
    let _visit = Visit::begin(thread);
    let (Some(session), Some(member)) = (thread.session(), thread.member()) else {
        return Origin::default();
    };
    // SAFETY: it is this function's own stack pointer.
    unsafe { session.futures.forget_left(&member.open_polls, arch::stack_pointer()) };
    let number = member.open_polls.innermost().map_or(0, |poll| poll.number);
    Origin(u64::from(session.epoch()) << NUMBER_BITS | number)
}

pub extern "C" fn origin_of(state: &TaskState) -> Origin {
    let account = Account::of(state);
    Origin(u64::from(account.epoch()) << NUMBER_BITS | account.number())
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

pub extern "C" fn begin_poll(state: &TaskState, call: &Call<'_>, origin: Origin) {
    let account = Account::of(state);
    let turn = account.open(is_span(call));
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

/// Links a call to the poll that is open around it, or else to the call that has made it.
#[inline(always)]
fn link(account: &Account, around: Option<OpenPoll>, spawner: u64) {
    match around {
        Some(OpenPoll { number, root: root @ 1.., .. }) => account.link(number, root),
        Some(OpenPoll { number, .. }) => account.link(number, account.number()),
        // One that was awaited before has been handed on by that call.
        None => {
            let earlier = account.links().parent.get();
            account.link(if earlier != 0 { earlier } else { spawner }, account.number());
        }
    }
}

#[inline(always)]
fn append_entry(event: &Admitted, call: &Call<'_>, poll: OpenPoll, is_first: bool) -> Ticks {
    let links = usize::from(poll.root != poll.number);
    let word = Word::meta(MetaKind::POLL, 8 * links, poll.number * 2 + u64::from(is_first));
    let record = call_record(event, CallKind::Entry, call);
    append::call_with(event.thread, event.session, &record, 1 + links, |_| {
        [0, word.bits(), poll.root]
    })
}

#[inline(always)]
fn call_record<'a>(event: &Admitted, kind: CallKind, call: &Call<'a>) -> CallRecord<'a> {
    let (function, extra) = (event.function(), call.extra.get());
    CallRecord { kind, function, stack: call.stack, extra, filtered_events: None }
}

#[inline(always)]
fn look_at_trigger(event: &Admitted, call: &Call<'_>, kind: CallKind, now: Ticks) {
    if event.word >> site_word::TRIGGER_SHIFT != 0 {
        let call = Call { word: event.word, what: call.what | Call::POLL, ..*call };
        firing::at_call(event.session, event.thread, &call, kind, now);
    }
}

/// Records the entry of a poll that has been counted, here and in its account.
#[inline(always)]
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
    let open = thread.member_of(session).map(|member| &member.open_polls);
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
            link(account, open.innermost(), number_at(origin, epoch));
        }
    } else if is_new {
        // The opener has yet to number it, or has left it to an earlier session.
        return;
    }
    let span = if is_span(call) { event.word } else { 0 };
    let poll = OpenPoll { number: account.number(), root: account.links().root.get(), span };
    let now = append_entry(event, call, poll, is_first);
    if let Some(open) = open {
        open.push(poll);
    }
    if turn.is_opener {
        account.become_busy(now);
        account.set(Account::IS_ENTERED, true);
        listing::show_polling(session, account);
    }
    look_at_trigger(event, call, CallKind::Entry, now);
}

pub extern "C" fn end_poll(state: &TaskState, call: &Call<'_>, outcome: u32) {
    let account = Account::of(state);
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
#[inline(never)]
fn miss_exit(account: &Account, call: &Call<'_>, outcome: u32) {
    let thread = Thread::of_caller();
    let visit = thread.and_then(|thread| Some((thread, visit_timed(thread, call.stack)?)));
    let own = visit.as_ref().filter(|(_, (session, _))| account.is_of(session.epoch()));
    if let Some(&(thread, (session, _))) = own
        && let Some(member) = thread.member_of(session)
        && (is_span(call) || account.has(Account::IS_ENTERED))
    {
        member.open_polls.remove(account.number());
    }
    account.close(is_span(call), || {
        account.set(Account::UNTIMED, true);
        account.set(Account::IS_ENTERED, false);
        let Some(&(thread, (session, _))) = own else { return };
        if outcome == PENDING {
            listing::show_waiting(session, account);
        } else {
            listing::remove(thread, session, account);
        }
    });
}

/// Records the exit of a poll that has no account.
pub fn record_bare_exit(event: &Admitted, call: &Call<'_>) {
    let kind = Call::kind(call.what);
    let now = append::call(event.thread, event.session, &call_record(event, kind, call));
    look_at_trigger(event, call, kind, now);
}

/// A word that is left free, and a TaskEnd record, of which [`end_words`] count.
#[inline(always)]
fn end_record(account: &Account, end: TaskEnd) -> [u64; 9] {
    let head = Word::meta(MetaKind::TASK_END, 8 * (end_words(account) - 1), account.number());
    let [start, end, busy, polls, outcome]: [u64; 5] = zerocopy::transmute!(end);
    let Links { parent, root } = account.links();
    [0, head.bits(), start, end, busy, polls, outcome, parent.get(), root.get()]
}

#[inline(always)]
fn end_words(account: &Account) -> usize {
    let links = if account.links().parent == 0 { 0 } else { size_of::<Links>() };
    1 + (size_of::<TaskEnd>() + links) / 8
}

/// Records the exit of a poll, and with an outcome the call's end.
#[inline(always)]
pub fn record_exit(event: &Admitted, account: &Account, call: &Call<'_>, outcome: u32) {
    let Admitted { thread, session, word, .. } = *event;
    let is_own = account.is_of(session.epoch());
    let is_entered = is_span(call) || account.has(Account::IS_ENTERED);
    let member = if is_own && is_entered { thread.member_of(session) } else { None };
    let inside = member.and_then(|member| member.open_polls.remove(account.number()));
    // A span may be left on a thread that has not entered it.
    if !is_entered || is_span(call) && inside.is_none() {
        return miss_exit(account, call, outcome);
    }
    // An exit does not say which span of its callsite it ends, so the inner ones are left and entered again.
    let namesakes = inside.into_iter().flatten().filter(|poll| poll.span == word);
    let bare = Call { extra: Bytes::new(&[]), ..*call };
    for _ in namesakes.clone() {
        append::call(thread, session, &call_record(event, CallKind::Exit, &bare));
    }
    let ends = outcome < UNTIMED && is_own && !account.has(Account::UNTIMED);
    let record = call_record(event, Call::kind(call.what), call);
    let now = if ends {
        let end = |now| end_record(account, account.end(now, now, record.function.0, outcome));
        append::call_with(thread, session, &record, end_words(account), end)
    } else {
        append::call(thread, session, &record)
    };
    for poll in namesakes {
        append_entry(event, &bare, poll, false);
    }
    look_at_trigger(event, call, record.kind, now);
    account.close(is_span(call), || {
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

pub extern "C" fn end_call(state: &TaskState, call: &Call<'_>, outcome: u32) {
    let account = Account::of(state);
    let Some(thread) = Thread::of_caller() else { return };
    let Some((session, _visit)) = visit_timed(thread, call.stack) else { return };
    if !account.is_of(session.epoch()) {
        return;
    }
    if site_word::is_on(call.word) && !account.has(Account::UNTIMED) {
        let end = if is_span(call) { account.since() } else { session.log.clock.now() };
        let payload = account.end(account.since(), end, call.word & site_word::ID, outcome);
        let words = end_record(account, payload);
        append::timeless(thread, session, call.stack, words[1..=end_words(account)].as_bytes());
        firing::at_end(session, thread, call.word, account.start(), end);
    }
    listing::remove(thread, session, account);
}
