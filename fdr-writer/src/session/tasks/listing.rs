//! Keeps a call in the log's list of pending calls, from the end of its first poll to its own end.
//!
//! The caller may write to the call's account, which is of this session.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::Ticks;
use fdr_core::tasks::PendingCall;

use super::account::Account;
use crate::log::pending::Place;
use crate::session::admission::Admitted;
use crate::session::firing;
use crate::session::state::Session;
use crate::session::thread::Thread;
use crate::sys::critical_section;

const UNLISTED: &str =
    "more async calls were pending at once than the log could list, so `fdr tail` lacks some";

#[inline(always)]
fn place_of(session: &'static Session, account: &Account) -> Option<Place<'static>> {
    let index @ 1.. = account.place.load(Relaxed) else { return None };
    session.log.pending().place(index)
}

/// Finds a place when the thread has no spare one.
#[inline(never)]
fn find_place(session: &'static Session, number: u64) -> Option<Place<'static>> {
    let pending = session.log.pending();
    if let Some(place) = pending.take(number) {
        return Some(place);
    }
    // Only keeps a full list from costing system calls at each poll.
    static REFUSALS: AtomicU32 = AtomicU32::new(0);
    if !REFUSALS.load(Relaxed).is_multiple_of(1024) || !session.has_stack_to_spare() {
        REFUSALS.fetch_add(1, Relaxed);
        return None;
    }
    critical_section(|| {
        let has_grown = !pending.is_full_grown() && pending.grow().is_ok();
        let is_gone = |pid| session.log.seats().is_process_gone(pid, session.process());
        let place =
            if has_grown { pending.take(number) } else { pending.take_over(number, is_gone) };
        if place.is_none() {
            REFUSALS.fetch_add(1, Relaxed);
            session.log.notices().add(UNLISTED);
        }
        place
    })
}

/// Lists a call whose poll has just ended, or brings it up to date.
#[inline(always)]
pub fn show(event: &Admitted, account: &Account) {
    let Admitted { thread, session, word, .. } = *event;
    if account.has(Account::UNLISTED) {
        return;
    }
    let spare = || {
        let spare = &thread.member_of(session)?.spare_place;
        let index = spare.load(Relaxed);
        spare.store(0, Relaxed);
        session.log.pending().place(index)
    };
    let place = place_of(session, account).or_else(spare);
    let Some(place) = place.or_else(|| find_place(session, account.number())) else { return };
    account.place.store(place.index, Relaxed);
    let start = account.start().0 & !PendingCall::BEGAN_EARLIER;
    let began_earlier =
        if account.has(Account::BEGAN_EARLIER) { PendingCall::BEGAN_EARLIER } else { 0 };
    place.show(PendingCall {
        number: account.number().into(),
        links: account.links(),
        start: (start | began_earlier).into(),
        since: account.since().0.into(),
        function: event.function().0.into(),
        pid: session.process().pid().into(),
        thread: thread.buffer_place()[0].into(),
        patience: firing::patience(session, word).into(),
        program: session.program.into(),
        check: 0.into(),
    });
}

/// Says that a poll has begun.
#[inline(always)]
pub fn show_polling(session: &'static Session, account: &Account) {
    if let Some(place) = place_of(session, account) {
        place.show_since(Ticks(0));
    }
}

/// Says that a poll has ended, whose function is off.
pub fn show_waiting(session: &'static Session, account: &Account) {
    if let Some(place) = place_of(session, account) {
        place.show_since(session.log.clock.now());
    }
}

#[inline(always)]
pub fn remove(thread: &Thread, session: &'static Session, account: &Account) {
    let Some(place) = place_of(session, account) else { return };
    account.place.store(0, Relaxed);
    match thread.member_of(session) {
        Some(member) if member.spare_place.load(Relaxed) == 0 => {
            place.reserve();
            member.spare_place.store(place.index, Relaxed);
        }
        _ => place.release(),
    }
}
