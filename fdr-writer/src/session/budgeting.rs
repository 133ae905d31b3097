//! Runs the budget from the recording path: gives it buffers and clocks, and switches functions for it.
//!
//! It only tries the host's lock. Everything here is signal-safe.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::table::Switch;
use fdr_core::{FunctionId, Nanos, Ticks};

use super::binding::Setting;
use super::budget::{Budget, Buffer, Leave, Switchboard, Usage};
use super::member::Member;
use super::sources::Sources;
use super::state::Session;
use crate::append::buffer::{self, LiveBuffer};
use crate::log::Log;
use crate::sys::{clock, critical_section};

struct Board<'a> {
    sources: &'a mut Sources,
    log: &'a Log,
    /// Whether the program would not notice a pause, once that has been asked.
    may_pause: Cell<Option<bool>>,
    has_switched: bool,
}

impl Switchboard for Board<'_> {
    fn leave(&self, function: FunctionId) -> Leave {
        match self.sources.state(function) {
            Some(state) if state.is_kept => Leave::MustKeep,
            Some(state) if state.setting == Setting::On => Leave::MayShed,
            _ => Leave::IsOff,
        }
    }

    fn shed(&mut self, function: FunctionId, callers: [u32; 4]) {
        self.sources.set(function, Setting::Shed);
        for caller in callers.into_iter().filter(|&caller| caller != 0) {
            self.log.budget().note_call(FunctionId(caller), function);
        }
    }

    fn give_back(&mut self, function: FunctionId) -> bool {
        if self.sources.state(function).is_none_or(|state| state.setting != Setting::Shed) {
            return true;
        }
        if let Some(source) = self.sources.needing_pause(function) {
            let ask = || source.may_pause_unasked(self.log.budget().harmless_filters());
            let may_pause = self.may_pause.get().unwrap_or_else(ask);
            self.may_pause.set(Some(may_pause));
            if !may_pause {
                return false;
            }
        }
        self.sources.set(function, Setting::On);
        true
    }

    fn apply(&mut self, stays_off: &mut dyn FnMut(FunctionId)) {
        self.has_switched = true;
        self.sources.apply_gently(Switch::BUDGET, stays_off);
    }
}

/// The thread's CPU time, if a budget needs it. A server's idle time must not pay for slowing its requests.
pub fn clock(session: &Session) -> Nanos {
    match session.budget {
        Some(_) => clock::read(libc::CLOCK_THREAD_CPUTIME_ID),
        None => Nanos(0),
    }
}

fn now(session: &Session) -> Nanos {
    session.log.clock.rate.to_nanos(session.log.clock.now())
}

/// Runs `switch` if the sources can be had, and charges the budget with its time if it has switched something or looked at the threads.
fn with_board(session: &Session, budget: &Budget, mut switch: impl FnMut(&mut Board<'_>)) {
    let began = clock(session);
    session.try_switching(&mut |sources| {
        let mut board =
            Board { sources, log: &session.log, may_pause: Cell::new(None), has_switched: false };
        switch(&mut board);
        if board.has_switched || board.may_pause.get().is_some() {
            budget.pay_for_switching(Nanos(clock(session).0.saturating_sub(began.0)));
        }
    });
}

fn review(session: &Session, budget: &Budget) {
    let (pid, now) = (session.process().pid(), now(session));
    if budget.review(pid, now, clock::read(libc::CLOCK_PROCESS_CPUTIME_ID))
        && session.log.switches().has_room()
    {
        with_board(session, budget, |board| budget.give_back(pid, now, board));
    }
}

/// Charges a full buffer, which began at `began` by the budget's [`clock()`]. `place` is its thread's number and
/// its sequence number.
///
/// # Safety
///
/// The caller must be the buffer's thread, in a critical section.
pub unsafe fn charge(
    session: &Session,
    member: &Member,
    full: &LiveBuffer,
    place: [u32; 2],
    began: Nanos,
) {
    let (Some(budget), Some((words, _))) = (&session.budget, full.words()) else { return };
    let spent = Nanos(clock(session).0.saturating_sub(began.0));
    let pid = session.process().pid();
    // SAFETY: the caller's promise.
    let records = unsafe { buffer::records(words) };
    let usage = Usage {
        words: words.len() as u64,
        slow_events: member.slow_events.swap(0, Relaxed),
        spent,
    };
    if budget.charge(Buffer { records, pid, place }, usage) {
        with_board(session, budget, |board| budget.shed(pid, now(session), board));
    } else if budget.is_review_due(now(session)) {
        review(session, budget);
    }
}

/// For a thread that the service has called on, since buffers may fill too seldom.
#[cold]
pub fn review_if_due(session: &Session) {
    if let Some(budget) = &session.budget
        && budget.is_review_due(now(session))
        && session.has_stack_for_switching()
    {
        critical_section(|| review(session, budget));
    }
}

/// Gives back what may lie under a slow call that has just ended. `present` gives the calling thread's buffer
/// with its place.
///
/// # Safety
///
/// That must be the caller's own.
pub unsafe fn blame(
    session: &Session,
    length: Ticks,
    present: impl FnOnce() -> (&'static LiveBuffer, [u32; 2]),
) {
    let Some(budget) = &session.budget else { return };
    if !budget.is_blame_due(now(session)) || !session.has_stack_for_switching() {
        return;
    }
    critical_section(|| {
        let (buffer, place) = present();
        let Some((words, _)) = buffer.words() else { return };
        // SAFETY: the caller's promise, and no signal handler can add to it in this section.
        let records = unsafe { buffer::records(words) };
        budget.blame(Buffer { records, pid: session.process().pid(), place }, length);
        review(session, budget);
    });
}
