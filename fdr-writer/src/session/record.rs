//! The recording path in Rust: where every event arrives that the machine code cannot serve alone.
//!
//! Nothing here locks, allocates, panics or changes `errno`, and all of it may run in a signal
//! handler. An event that cannot be recorded is counted.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::header::Mode;
use fdr_core::record::{CallKind, MAX_PAYLOAD, MetaKind, TaskEnd, Word};
use fdr_core::{FunctionId, Ticks};
use zerocopy::IntoBytes;

use super::append::{self, CallRecord, append};
use super::current::{self, Guest};
use super::state::Session;
use super::thread::Thread;
use super::values::{Moment, Room};
use super::visit::Visit;
use super::{firing, switching};
use crate::abi::{Bytes, Call};
use crate::append::site_word;
use crate::arch::{self, Registers};
use crate::sys::critical_section;

/// Task numbers are taken from the log this many at a time.
const TASK_BATCH: u64 = 1024;

static DIVERSION: OnceLock<fn(u32, u32, u64, Registers)> = OnceLock::new();

/// Gives `diversion` the events whose word is [`site_word::DIVERTED`], with the arguments of
/// [`slow_path`], whether or not a recording runs. It may call the program.
pub fn divert(diversion: fn(u32, u32, u64, Registers)) {
    DIVERSION.get_or_init(|| diversion);
}

/// Where the machine code's general path ends up.
pub extern "C" fn slow_path(what: u32, word: u32, stack: u64, registers: Registers) {
    if word & site_word::DIVERTED == site_word::DIVERTED {
        let Some(diversion) = DIVERSION.get() else { return };
        match Thread::of_caller() {
            // The machine code has saved every register.
            None => diversion(what, word, stack, registers),
            Some(thread) if thread.is_inside() => {}
            Some(_) => arch::as_handler(|| diversion(what, word, stack, registers)),
        }
        return;
    }
    let arguments = [Word::meta(MetaKind::ARGUMENTS, 8, 0).bits(), registers.first_argument()];
    let has_argument = word & site_word::ARGUMENT != 0 && Call::kind(what) == CallKind::Entry;
    let extra = if has_argument { arguments.as_bytes() } else { &[] };
    record(&Call { word, what, stack, extra: Bytes::new(extra) }, Some(registers));
}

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
fn count_as_guest(entered: Option<FunctionId>) {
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
    std::hint::cold_path();
    if may_join(thread, session, stack) {
        critical_section(|| thread.join(session, function));
    }
    own_counters(thread, session, function)
}

/// Counts and records an entry or an exit. Gives its ticks, or zero.
pub extern "C" fn call(call: &Call<'_>) -> u64 {
    record(call, None)
}

fn record(call: &Call<'_>, registers: Option<Registers>) -> u64 {
    let function = FunctionId(call.word & site_word::ID);
    if call.word & site_word::INVALID != 0 || function.0 == 0 {
        return 0;
    }
    let kind = Call::kind(call.what);
    let is_uncounted = kind == CallKind::Entry && call.what & Call::COUNTED == 0;
    let mut word = call.word;

    let Some(thread) = Thread::of_caller() else {
        if site_word::is_on(word) {
            count_as_guest(is_uncounted.then_some(function));
        }
        return 0;
    };
    if thread.is_inside() {
        if is_uncounted {
            pass_over(thread, function);
        }
        return 0;
    }
    let Some((session, _visit)) = visit_running(thread, call.stack) else { return 0 };

    let attention = own_counters(thread, session, FunctionId(0)).and_then(<[_]>::first);
    if let Some(switched) = switching::follow_outside(session, attention, function) {
        // An entry that has been counted is recorded too, so that the two agree.
        if is_uncounted || !site_word::is_on(word) {
            word = switched;
        }
    }
    if !site_word::is_on(word) {
        // For a member, the machine code can look for switches alone.
        if thread.member_of(session).is_none() && may_join(thread, session, call.stack) {
            critical_section(|| thread.become_member(session));
        }
        switching::sample_paused(session, thread, function);
        return 0;
    }

    let counters = counters(thread, session, function, call.stack);
    if is_uncounted {
        if let Some(count) = counters.and_then(|counts| counts.get(function.0 as usize)) {
            // Counts order nothing.
            count.fetch_add(1, Relaxed);
        } else {
            session.log.counters().count_shared(function);
        }
    }
    if session.log.mode == Mode::Count {
        return 0;
    }

    if let Some((parent, point)) = thread.take_fork_point(session)
        && session.log.watch().is_present()
    {
        append::metadata(
            thread,
            session,
            call.stack,
            (MetaKind::FORKED, parent.into()),
            point.as_bytes(),
        );
    }
    if let Some(member) = thread.member() {
        member.add_slow_events(1);
    }
    let has_trigger = word >> site_word::TRIGGER_SHIFT != 0;
    let extra = call.extra.get();
    let mut record = CallRecord { kind, function, stack: call.stack, extra, filtered_events: None };
    if kind != CallKind::Entry && session.min_ticks != 0 && extra.is_empty() && !has_trigger {
        // SAFETY: in a Counters block, the count of filtered events comes just before the others.
        record.filtered_events =
            counters.map(|counts| unsafe { &*counts.as_ptr().wrapping_sub(1) });
    }
    let ticks = match registers {
        Some(registers) if has_trigger && session.triggers.of(word).has_values() => {
            append_with_values(thread, session, &record, registers)
        }
        _ => append::call(thread, session, &record),
    };
    if has_trigger {
        firing::at_call(session, thread, &Call { word, ..*call }, kind, ticks);
    }
    ticks.0
}

/// Apart, so that only these calls take the stack for their values.
#[inline(never)]
fn append_with_values(
    thread: &Thread,
    session: &'static Session,
    record: &CallRecord<'_>,
    registers: Registers,
) -> Ticks {
    let values = match (session.signatures.of(record.function), record.kind) {
        (Some(signature), CallKind::Entry) => &signature.arguments[..],
        (Some(signature), CallKind::Exit) => signature.result.as_slice(),
        _ => &[],
    };
    let moment = Moment { registers, stack: record.stack, tid: thread.id() };
    if let Some(member) = thread.member() {
        /// A system call takes about as long as this many events.
        const READING: u64 = 12;
        member.add_slow_events(
            READING * values.iter().filter(|value| value.is_text()).count() as u64,
        );
    }
    let mut room = Room::new();
    // SAFETY: only the functions of sleds and detours have signatures.
    let extra = unsafe { room.fill(values, moment) };
    append::call(thread, session, &CallRecord { extra, ..*record })
}

/// A visit to the running session with the thread joined to it, unless the session keeps only counts or
/// the event is the recorder's own.
#[inline(always)]
fn visit_timed(thread: &Thread, stack: u64) -> Option<(&'static Session, Visit)> {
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

/// Records a custom event.
pub extern "C" fn event(value: u64, payload: Bytes<'_>) {
    let Some(thread) = Thread::of_caller() else { return count_as_guest(None) };
    let stack = arch::stack_pointer();
    let Some((session, _visit)) = visit_timed(thread, stack) else { return };
    let payload = payload.get();
    if 8 + payload.len() > MAX_PAYLOAD {
        session.log.totals().lost_events.fetch_add(1, Relaxed);
        return;
    }
    let word = Word::meta(MetaKind::EVENT, 8 + payload.len(), value);
    append(thread, session, stack, 16 + payload.len(), |attempt| {
        // SAFETY: these are the bytes that were asked for.
        unsafe { attempt.commit([word.bits(), attempt.now.0].as_bytes(), payload, 1) }
    });
}

/// Gives a task number, or zero.
pub extern "C" fn new_task() -> u64 {
    let Some(thread) = Thread::of_caller() else { return 0 };
    let Some((session, _visit)) = visit_timed(thread, arch::stack_pointer()) else { return 0 };
    let mut task = thread.next_task.get();
    if task.is_multiple_of(TASK_BATCH) {
        // Only has to be unique.
        task = session.log.control().tasks.fetch_add(TASK_BATCH, Relaxed).wrapping_add(1);
    }
    thread.next_task.set(task.wrapping_add(1));
    task
}

/// Records the end of a task.
pub extern "C" fn end_task(word: u32, task: u64, end: &TaskEnd) {
    if !site_word::is_on(word) {
        return;
    }
    let Some(thread) = Thread::of_caller() else { return };
    let stack = arch::stack_pointer();
    let Some((session, _visit)) = visit_timed(thread, stack) else { return };
    let end = TaskEnd { function: (word & site_word::ID).into(), ..*end };
    append::metadata(thread, session, stack, (MetaKind::TASK_END, task), end.as_bytes());
    firing::at_end(session, thread, word, Ticks(end.start.get()), Ticks(end.end.get()));
}

/// Names the calling thread.
pub extern "C" fn name_thread(name: Bytes<'_>) {
    if let Some(thread) = Thread::of_caller()
        && !thread.is_inside()
    {
        let _visit = Visit::begin(thread);
        critical_section(|| thread.set_name(name.get()));
    }
}

/// Fires the `on-panic` trigger.
pub extern "C" fn panicked() {
    if let Some(thread) = Thread::of_caller()
        && let Some((session, _visit)) = visit_timed(thread, arch::stack_pointer())
    {
        firing::at_panic(session, thread);
    }
}

/// Reads the recording's clock. Zero if there is none.
pub extern "C" fn now() -> u64 {
    current::now().map_or(0, |ticks| ticks.0)
}
