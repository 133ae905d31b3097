//! Keeps a call in the log's list of pending calls, from the end of its first poll to its own end.
//!
//! The caller may write to the call's account, which is of this session.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use fdr_core::Ticks;

use super::account::Account;
use super::open::Poller;
use crate::log::pending::Place;
use crate::session::admission::Admitted;
use crate::session::firing;
use crate::session::state::Session;
use crate::session::thread::Thread;
use crate::sys::critical_section;

const UNLISTED: &str =
    "more async calls were pending at once than the log could list, so `fdr tail` lacks some";

fn place_at(_session: &'static Session, address: &AtomicUsize) -> Option<Place<'static>> {
    // SAFETY: accounts and members hold only places in their session's log, which the caller is visiting.
    unsafe { Place::at(address.load(Relaxed)) }
}

/// Finds a place when the thread has no spare one.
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
pub fn show(event: &Admitted, account: &Account) {
    let Admitted { thread, session, word, .. } = *event;
    let (Some(member), false) = (thread.member_of(session), account.has(Account::UNLISTED)) else {
        return;
    };
    let spare = || {
        place_at(session, &member.poller.spare_place)
            .inspect(|_| member.poller.spare_place.store(0, Relaxed))
    };
    let place = place_at(session, &account.place).or_else(spare);
    let Some(place) = place.or_else(|| find_place(session, account.number())) else { return };
    account.place.store(place.address(), Relaxed);
    place.show(account.pending(
        &member.poller,
        event.function().0,
        firing::patience(session, word),
    ));
}

/// Says when a call's last poll has ended, or with zero that one has begun.
pub fn show_since(session: &'static Session, account: &Account, since: Ticks) {
    if let Some(place) = place_at(session, &account.place) {
        place.show_since(since);
    }
}

pub fn remove(thread: &Thread, session: &'static Session, account: &Account) {
    if let Some(place) = place_at(session, &account.place) {
        give_up(place, account, thread.member_of(session).map(|member| &member.poller));
    }
}

/// Takes a call out of its place, which the thread keeps as its spare one if it has none.
#[inline(always)]
pub fn give_up(place: Place<'_>, account: &Account, poller: Option<&Poller>) {
    account.place.store(0, Relaxed);
    match poller {
        Some(poller) if poller.spare_place.load(Relaxed) == 0 => {
            place.reserve();
            poller.spare_place.store(place.address(), Relaxed);
        }
        _ => place.release(),
    }
}
