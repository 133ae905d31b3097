//! The functions that a client calls for a poll. They serve the usual one themselves, and hand any other to [`polls`].
//!
//! Like the machine code, they go by the thread's gate and pay the session no visit. So they touch only what the host
//! keeps mapped for that: the member, its counters and buffer, and the tables up to the member's `counters_end`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::Ticks;
use fdr_core::record::CallKind;
use zerocopy::IntoBytes;

use super::account::Account;
use super::listing;
use super::open::{self, number_at};
use super::polls::{self, call_record, is_span};
use crate::abi::{Call, Origin, PENDING, TaskState, UNTIMED};
use crate::append::gate::Gate;
use crate::append::stamps::Stamping;
use crate::append::state::AppendState;
use crate::arch;
use crate::log::pending::Place;
use crate::session::append;
use crate::session::member::Member;
use crate::session::thread::Thread;
use crate::sys::clock::Clock;

/// A thread whose gate lets a word pass, and that has no future of a sled open.
#[derive(Clone, Copy)]
struct Ready {
    thread: &'static Thread,
    member: &'static Member,
    epoch: u32,
}

impl Ready {
    #[inline(always)]
    fn for_word(
        word: u32,
        limits: impl Fn(&Gate) -> &[AtomicU32; Stamping::CLOCKS],
    ) -> Option<Ready> {
        let thread = Thread::if_sealed()?;
        let gate = thread.gate.get();
        // None of these orders anything, as in the machine code.
        let passes = |stamping| word < limits(gate)[stamping as usize].load(Relaxed);
        if word == 0 || !passes(Stamping::Tsc) && !passes(Stamping::Coarse) {
            return None;
        }
        // SAFETY: only a member's gate is ever open.
        let member = unsafe { Member::of(gate) };
        let epoch = member.poller.epoch.load(Relaxed);
        (epoch != 0 && member.open_polls.future.load(Relaxed) == 0).then_some(Ready {
            thread,
            member,
            epoch,
        })
    }

    /// The time that a record gets now.
    #[inline(always)]
    fn stamp(self) -> Ticks {
        let gate = &self.member.gate;
        // SAFETY: it lies at the start of the tables, and so below the member's `counters_end`.
        let Some(clock) = (unsafe { gate.clock.load(Relaxed).as_ref() }) else {
            return Clock::read(true);
        };
        let is_tsc = self.thread.flags.get() & AppendState::SLOW_CLOCK == 0;
        clock.read(gate.period.load(Relaxed), || Clock::read(is_tsc))
    }

    /// The place at an address of the session's log, or zero for none. Nothing if it may not be touched.
    #[inline(always)]
    fn place(self, address: usize) -> Option<Option<Place<'static>>> {
        // SAFETY: the host keeps the tables mapped up to there.
        (address < self.member.counters_end.load(Relaxed)).then(|| unsafe { Place::at(address) })
    }
}

pub extern "C" fn origin() -> Origin {
    if let Some(Ready { member, epoch, .. }) = Ready::for_word(1, |gate| &gate.entry_limits) {
        return member
            .open_polls
            .innermost()
            .map_or(Origin::default(), |poll| open::origin(epoch, poll.number));
    }
    Thread::of_caller().map_or(Origin::default(), polls::origin)
}

pub extern "C" fn begin_poll(state: &TaskState, call: &Call<'_>, origin: Origin) {
    let account = Account::of(state);
    let turn = account.open(is_span(call));
    if !turn.is_opener || try_begin(account, turn.is_first, call, origin).is_none() {
        polls::begin(account, turn, call, origin);
    }
}

/// If this fails, it has done nothing that [`polls::begin`] cannot go on from.
#[inline(always)]
fn try_begin(account: &Account, is_first: bool, call: &Call<'_>, origin: Origin) -> Option<()> {
    let ready @ Ready { thread, member, epoch } =
        Ready::for_word(call.word, |gate| &gate.entry_limits)?;
    // SAFETY: the gate lets only ids pass that have a counter. The one for id 0 calls for attention.
    let (attention, count) =
        unsafe { (&*thread.counters.get(), &*thread.counters.get().add(call.word as usize)) };
    if attention.load(Relaxed) != 0 || call.what & (Call::COUNTED | Call::PRELUDE) != 0 {
        return None;
    }
    let mut place = None;
    if is_first {
        account.enroll(epoch, thread.try_call_number()?, true);
    } else if account.is_of(epoch) {
        place = ready.place(account.place.load(Relaxed))?;
    } else {
        return None;
    }
    if is_first || !is_span(call) {
        account.link(member.open_polls.innermost(), number_at(origin, epoch));
    }
    let poll = account.poll(if is_span(call) { call.word } else { 0 });
    let record = call_record(call.word, CallKind::Entry, call);
    let now = append::try_call(
        thread,
        || ready.stamp(),
        &record,
        poll.words(),
        |_| poll.record(is_first),
    )?;
    if is_first {
        arch::increment(count);
    }
    member.add_slow_events(1);
    member.open_polls.push(poll);
    account.become_busy(now);
    if let Some(place) = place {
        place.show_since(Ticks(0));
    }
    Some(())
}

pub extern "C" fn end_poll(state: &TaskState, call: &Call<'_>, outcome: u32) {
    let account = Account::of(state);
    if try_end(account, call, outcome).is_none() {
        polls::end(account, call, outcome);
    }
}

/// If this fails, it has done nothing, as has the next.
#[inline(always)]
fn try_end(account: &Account, call: &Call<'_>, outcome: u32) -> Option<()> {
    let ready @ Ready { thread, member, epoch } =
        Ready::for_word(call.word, |gate| &gate.exit_limits)?;
    let is_innermost = account.is_of(epoch) && member.open_polls.ends_with(account.number());
    if !is_innermost || !account.is_alone() || account.has(Account::UNTIMED) || outcome == UNTIMED {
        return None;
    }
    let place = ready.place(account.place.load(Relaxed))?;
    let record = call_record(call.word, CallKind::Exit, call);
    if outcome == PENDING {
        let spare = &member.poller.spare_place;
        let listed = place.or_else(|| ready.place(spare.load(Relaxed))?)?;
        account.add_busy(append::try_call(thread, || ready.stamp(), &record, 0, |_| [0])?);
        if place.is_none() {
            spare.store(0, Relaxed);
            account.place.store(listed.address(), Relaxed);
        }
        listed.show(account.pending(&member.poller, call.word, 0));
    } else {
        let end = |now| account.end_record(now, now, call.word, outcome);
        append::try_call(thread, || ready.stamp(), &record, account.end_words(), end)?;
        if let Some(place) = place {
            listing::give_up(place, account, Some(&member.poller));
        }
    }
    member.open_polls.pop();
    account.set(Account::IS_ENTERED, false);
    account.settle();
    Some(())
}

pub extern "C" fn end_call(state: &TaskState, call: &Call<'_>, outcome: u32) {
    let account = Account::of(state);
    if !is_span(call) || try_close(account, call, outcome).is_none() {
        polls::end_outside(account, call, outcome);
    }
}

#[inline(always)]
fn try_close(account: &Account, call: &Call<'_>, outcome: u32) -> Option<()> {
    let ready @ Ready { thread, member, epoch } =
        Ready::for_word(call.word, |gate| &gate.exit_limits)?;
    if !account.is_of(epoch) || account.has(Account::UNTIMED) {
        return None;
    }
    let place = ready.place(account.place.load(Relaxed))??;
    let words = account.end_record(account.since(), account.since(), call.word, outcome);
    append::try_timeless(thread, words[1..=account.end_words()].as_bytes())?;
    listing::give_up(place, account, Some(&member.poller));
    Some(())
}
