//! Fires triggers: for slow calls, entries of named functions, and panics. A trigger that fires is posted
//! for the service. Everything here is signal-safe, and runs during a visit.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::Ticks;
use fdr_core::record::{CallKind, MetaKind};
use fdr_core::table::Trigger as Fired;
use zerocopy::IntoBytes;

use super::append;
use super::state::Session;
use super::thread::Thread;
use crate::abi::Call;
use crate::append::site_word;
use crate::sys::critical_section;

const TAIL_CALL: &str = "a function that --slow times ends in a tail call, and its time ends there; give \
                         the function that it calls a limit too, or build with \
                         -fno-optimize-sibling-calls";

/// Looks at the entry or the exit of a function with a trigger, once that has been recorded.
pub fn at_call(
    session: &'static Session,
    thread: &Thread,
    call: &Call<'_>,
    kind: CallKind,
    now: Ticks,
) {
    let word = call.word & !site_word::ARGUMENT;
    let trigger = session.triggers.of(word);
    let is_poll = call.what & Call::POLL != 0;
    let is_later_poll = is_poll && call.what & Call::COUNTED != 0;
    if kind == CallKind::Entry && trigger.is_on_entry() && !is_later_poll {
        fire(session, thread, Fired::ENTRY, word, now, now);
    }
    // A task times itself.
    let (Some(limit), false) = (trigger.limit(), is_poll) else { return };
    let Some(member) = thread.member_of(session) else { return };
    let (rate, open) = (session.log.clock.rate, &member.open_calls);
    if kind == CallKind::Entry {
        if let Some(counts) = open.enter(word, call.stack, now)
            && session.measures_calls
        {
            counts.begin(&open.last_queued, rate.to_nanos(now), rate.to_nanos(limit));
        }
    } else if let Some((start, counts)) = open.leave(word, call.stack) {
        if session.measures_calls
            && now.since(start) > limit
            && let Some(usage) = counts.end(start, rate.to_nanos(now.since(start)))
        {
            let head = (MetaKind::USAGE, (word & site_word::ID).into());
            append::metadata(thread, session, call.stack, head, usage.as_bytes());
        }
        at_end(session, thread, word, start, now);
        // Only keeps the notice from being looked up at each call.
        static NOTICED: AtomicBool = AtomicBool::new(false);
        if kind == CallKind::Tail && !NOTICED.swap(true, Relaxed) {
            critical_section(|| session.log.notices().add(TAIL_CALL));
        }
    }
}

/// Fires if a call that has ended took longer than its function may.
pub fn at_end(session: &Session, thread: &Thread, word: u32, start: Ticks, end: Ticks) {
    if session.triggers.of(word).limit().is_some_and(|limit| end.since(start) > limit) {
        fire(session, thread, Fired::SLOW, word, start, end);
    }
}

pub fn at_panic(session: &Session, thread: &Thread) {
    if session.config.on_panic {
        let now = session.log.clock.now();
        fire(session, thread, Fired::PANIC, 0, now, now);
    }
}

fn fire(session: &Session, thread: &Thread, cause: u32, word: u32, start: Ticks, end: Ticks) {
    session.log.mailbox().post(&Fired {
        start: start.0.into(),
        end: end.0.into(),
        function: (word & site_word::ID).into(),
        cause: cause.into(),
        thread: thread.number_in(session).unwrap_or(0).into(),
        pid: session.process().pid().into(),
    });
}
