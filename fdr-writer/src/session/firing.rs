//! Fires triggers: for slow calls, entries of named functions, and panics. A trigger that fires is posted
//! for the service. Everything here is signal-safe, and runs during a visit.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use fdr_core::Ticks;
use fdr_core::record::{CallKind, MetaKind};
use fdr_core::seats::Seat;
use fdr_core::table::Trigger as Fired;
use zerocopy::IntoBytes;

use super::state::Session;
use super::thread::Thread;
use super::triggers::OpenCalls;
use super::{append, budgeting};
use crate::abi::Call;
use crate::append::gate::Timer;
use crate::append::site_word;
use crate::log::hangs::{self, FrameMark};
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
    if kind == CallKind::Entry && trigger.is_panic() {
        thread.has_fired_for_panic.set(true);
        fire(session, thread, Fired::PANIC, 0, now, now);
    }
    let (Some(limit), Some(member)) = (trigger.limit(), thread.member_of(session)) else { return };
    let (rate, open) = (session.log.clock.rate, &member.open_calls);
    let seat = thread.seat_in(session);
    // A signal handler's call must not be timed in the seat while that is being changed.
    member.gate.timer.trigger.store(0, Relaxed);
    compiler_fence(SeqCst);
    if let Some(seat) = seat {
        take_over_from_timer(session, seat, open);
    }
    let show_next_hang = || {
        if let Some(seat) = seat {
            hangs::show(seat, open.next_hang(call.stack, now));
        }
    };
    if kind == CallKind::Entry {
        // SAFETY: a site hands in its own stack pointer.
        let frame = unsafe { FrameMark::at(call.stack) };
        if let Some(counts) = open.enter(word, frame, now, due(session, word, now))
            && session.measures_calls
            && !is_poll
        {
            counts.begin(&open.last_queued, rate.to_nanos(now), rate.to_nanos(limit));
        }
        return show_next_hang();
    }
    let left = open.leave(word, call.stack);
    show_next_hang();
    // An async call has its account.
    if let (Some((start, counts)), false) = (left, is_poll) {
        if session.measures_calls
            && now.since(start) > limit
            && let Some(usage) = counts.end(start, rate.to_nanos(now.since(start)))
        {
            let head = (MetaKind::USAGE, (word & site_word::ID).into());
            append::metadata(thread, session, call.stack, head, usage.as_bytes());
        }
        at_end(session, thread, word, start, now);
        if let Some(seat) = seat
            && trigger.is_only_limit()
            && session.may_time_in_machine_code()
        {
            set_timer(session, &member.gate.timer, seat, word);
        }
        // Only keeps the notice from being looked up at each call.
        static NOTICED: AtomicBool = AtomicBool::new(false);
        if kind == CallKind::Tail && !NOTICED.swap(true, Relaxed) {
            critical_section(|| session.log.notices().add(TAIL_CALL));
        }
    }
}

/// When a call becomes a hang.
fn due(session: &Session, word: u32, start: Ticks) -> Ticks {
    let limit = session.triggers.of(word).limit().unwrap_or_default();
    Ticks(start.0.saturating_add(limit.0 + limit.0.max(session.least_grace.0)))
}

/// For how long a call may stay open, as the log has it. Zero if it has no limit.
#[inline]
pub fn patience(session: &Session, word: u32) -> u32 {
    if session.triggers.of(word).limit().is_none() {
        return 0;
    }
    hangs::patience(due(session, word, Ticks(0)))
}

/// Leaves the next calls with this word's trigger to the machine code.
fn set_timer(session: &Session, timer: &Timer, seat: &Seat, word: u32) {
    timer.trigger.store(0, Relaxed);
    // Both fences are for a signal handler on this thread.
    compiler_fence(SeqCst);
    timer.limit.store(session.triggers.of(word).limit().unwrap_or_default().0, Relaxed);
    timer.patience.store(patience(session, word), Relaxed);
    timer.call.store(std::ptr::from_ref(&seat.watched).cast_mut(), Relaxed);
    compiler_fence(SeqCst);
    timer.trigger.store(word & !site_word::ID, Relaxed);
}

/// Tracks the call that the machine code is timing, if there is one.
fn take_over_from_timer(session: &Session, seat: &Seat, open: &OpenCalls) {
    let (word, start) =
        (seat.watched.function.load(Relaxed), Ticks(seat.watched.start.load(Relaxed)));
    if start != Ticks(0) && word > site_word::ID {
        open.enter(
            word,
            FrameMark(seat.watched.stack.load(Relaxed)),
            start,
            due(session, word, start),
        );
    }
}

/// Fires if a call that has ended took longer than its function may.
#[inline]
pub fn at_end(session: &Session, thread: &Thread, word: u32, start: Ticks, end: Ticks) {
    if session.triggers.of(word).limit().is_some_and(|limit| end.since(start) > limit) {
        fire(session, thread, Fired::SLOW, word, start, end);
        // SAFETY: it is the calling thread's buffer.
        unsafe {
            budgeting::blame(session, end.since(start), || {
                (thread.buffer.get(), thread.buffer_place())
            })
        };
    }
}

/// For the panic hook, to which a function with a trigger may have led.
pub fn at_panic_hook(session: &Session, thread: &Thread) {
    let has_fired = thread.has_fired_for_panic.get();
    thread.has_fired_for_panic.set(false);
    if session.config.on_panic && !has_fired {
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
