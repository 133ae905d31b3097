//! The recording path in Rust: every event that the machine code cannot serve alone.
//!
//! Nothing here locks, allocates, panics or changes `errno`, and all of it may run in a signal
//! handler. An event that cannot be recorded is counted.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::header::Mode;
use fdr_core::record::{CallKind, MAX_PAYLOAD, MetaKind, STACK_WINDOW, TaskEnd, Word};
use fdr_core::{FunctionId, Ticks};
use zerocopy::IntoBytes;

use super::state::Session;
use super::thread::Thread;
use super::visit::{Guest, Visit};
use super::word;
use crate::abi::{Bytes, Call};
use crate::arch::{self, Pending};
use crate::log::ring::LiveBuffer;

/// Task numbers are taken from the log this many at a time.
const TASK_BATCH: u64 = 1024;

static DIVERSION: OnceLock<fn(u32, u32, u64, u64)> = OnceLock::new();

/// Gives `diversion` the events whose word is [`word::DIVERTED`], with the arguments of [`slow`]. It
/// runs with every register saved, whether or not a recording does.
pub fn divert(diversion: fn(u32, u32, u64, u64)) {
    DIVERSION.get_or_init(|| diversion);
}

/// Where `fdr_general` ends up.
pub extern "C" fn slow(what: u32, site: u32, stack: u64, argument: u64) {
    if site & word::DIVERTED == word::DIVERTED {
        match (DIVERSION.get(), Thread::of_caller()) {
            // The machine code has saved every register.
            (Some(diversion), None) => diversion(what, site, stack, argument),
            (Some(diversion), Some(thread)) if !thread.is_inside() => {
                arch::with_vectors_saved(|| diversion(what, site, stack, argument));
            }
            _ => {}
        }
        return;
    }
    let extra = [Word::meta(MetaKind::ARGUMENTS, 8, 0).bits(), argument];
    let extra = if site & word::ARGUMENT != 0 && what & 3 == CallKind::Entry as u32 {
        extra.as_bytes()
    } else {
        &[]
    };
    record(&Call { word: site, what, stack, extra: Bytes::new(extra) });
}

/// A visit to the running session, unless the event is fdr's own. Closes the buffer of one that has ended.
#[inline(always)]
fn running(thread: &Thread, stack: u64) -> Option<(&'static Session, Visit)> {
    if thread.is_inside() {
        return None;
    }
    let visit = Visit::begin(thread);
    if visit.session.is_none() && thread.own_place().is_some() && !thread.is_interrupted(stack) {
        thread.quietly(|| thread.leave(true));
    }
    Some((visit.session?, visit))
}

/// Counts an event of a task that may not use the thread's state, and the call that it begins, if any.
#[cold]
fn count_only(entered: Option<FunctionId>) {
    let guest = Guest::arrive();
    let Some(session) = guest.session() else { return };
    if let Some(function) = entered {
        session.log.count_without_lane(function);
    }
    if session.log.mode != Mode::Count {
        session.log.totals().lost_events.fetch_add(1, Relaxed);
    }
}

/// Whether the thread may now look for a place or a lane in `session`.
fn may_join(thread: &Thread, session: &Session, stack: u64) -> bool {
    // Taking a place may close the buffer that an interrupted append is writing to.
    let is_safe = thread.place_in(session).is_some() || !thread.is_interrupted(stack);
    is_safe && !session.is_finalized() && thread.may_retry_in(session)
}

/// The thread's lane, if it has one with a count for `function`. Gets one if need be.
#[inline(always)]
fn lane(
    thread: &Thread,
    session: &'static Session,
    function: FunctionId,
    stack: u64,
) -> Option<&'static [AtomicU64]> {
    let ids = || {
        let ids = thread.place_in(session)?.gate.id_limit.load(Relaxed);
        (function.0 < ids).then_some(ids)
    };
    let ids = match ids() {
        Some(ids) => ids,
        None => {
            std::hint::cold_path();
            if may_join(thread, session, stack) {
                thread.quietly(|| thread.join(session, function));
            }
            ids()?
        }
    };
    // SAFETY: `Thread::join` sets the lane before the limit, which is the lane's length. A signal
    // handler can only have swapped it for a longer one.
    Some(unsafe { std::slice::from_raw_parts(thread.counters.get(), ids as usize) })
}

/// Counts and records an entry or an exit.
pub extern "C" fn record(call: &Call<'_>) -> u64 {
    let function = FunctionId(call.word & word::ID);
    if call.word & word::INVALID != 0 || function.0 == 0 {
        return 0;
    }
    let kind = match call.what & 3 {
        0 => CallKind::Entry,
        1 => CallKind::Tail,
        _ => CallKind::Exit,
    };
    let is_uncounted = kind == CallKind::Entry && call.what & Call::COUNTED == 0;

    let Some(thread) = Thread::of_caller() else {
        if call.word & word::PAUSED == 0 {
            count_only(is_uncounted.then_some(function));
        }
        return 0;
    };
    let Some((session, _visit)) = running(thread, call.stack) else { return 0 };

    let mut site = call.word;
    let has_lane =
        thread.place_in(session).is_some_and(|place| place.gate.id_limit.load(Relaxed) != 0);
    // SAFETY: the pointer is to the first count of a lane, which the visit keeps mapped.
    let attention = has_lane.then(|| unsafe { &*thread.counters.get() });
    if let Some(now) = session.follow_commands(thread, attention, function) {
        // An entry that has been counted is recorded too, so that the two agree.
        if is_uncounted || site & word::PAUSED != 0 {
            site = now;
        }
    }
    if site & word::PAUSED != 0 || site == 0 {
        // With a place, the machine code can look for commands alone.
        if thread.place_in(session).is_none() && may_join(thread, session, call.stack) {
            thread.quietly(|| thread.take_place(session));
        }
        session.sample_paused(thread, function);
        return 0;
    }

    let lane = lane(thread, session, function, call.stack);
    if is_uncounted {
        match lane.and_then(|counts| counts.get(function.0 as usize)) {
            // Counts order nothing.
            Some(count) => _ = count.fetch_add(1, Relaxed),
            None => session.log.count_without_lane(function),
        }
    }
    if session.log.mode == Mode::Count {
        return 0;
    }
    let is_watched = site >> word::WATCH_SHIFT != 0;
    let extra = call.extra.get();
    let may_take_back =
        kind != CallKind::Entry && session.min_ticks != 0 && extra.is_empty() && !is_watched;
    let ticks = append(thread, session, call.stack, 8 + extra.len(), 1, |buffer, before, ticks| {
        if let Some(lane) = lane.filter(|_| {
            may_take_back && is_recent_entry(buffer, function, ticks, session.min_ticks)
        }) {
            let taken = commit(buffer, before, before - 8, &[], &[]);
            // SAFETY: in a Counters block, the count of filtered events comes just before the lane.
            unsafe { &*lane.as_ptr().wrapping_sub(1) }
                .fetch_add(if taken { 2 } else { 0 }, Relaxed);
            return taken;
        }
        let offset = call.stack.wrapping_sub(buffer.stack_base.load(Relaxed));
        if offset >= STACK_WINDOW {
            arch::rebase_stack(call.stack);
        } else if (ticks.0 >> 32) as u32 != buffer.time_high.load(Relaxed) {
            arch::rebase_time(ticks.0 >> 32);
        } else {
            let after = before + LiveBuffer::growth(8 + extra.len(), 1);
            return commit(
                buffer,
                before,
                after,
                Word::call(kind, function, ticks, offset).as_bytes(),
                extra,
            );
        }
        false
    });
    if is_watched {
        session.watch_call(thread, &Call { word: site, ..*call }, kind, ticks);
    }
    ticks.0
}

/// Whether the buffer's last record is an entry of `function`, less than `min_ticks` ago.
fn is_recent_entry(buffer: &LiveBuffer, function: FunctionId, now: Ticks, min_ticks: u32) -> bool {
    buffer
        .words()
        .filter(|(words, _)| size_of_val(*words) > arch::thread().payload_end.get() as usize)
        .and_then(|(words, _)| words.last())
        .map(|last| last.load(Relaxed))
        .is_some_and(|last| {
            let same_epoch = (now.0 >> 32) as u32 == buffer.time_high.load(Relaxed);
            same_epoch
                && last & 3 == 0
                && (last >> 32) as u32 & word::ID == function.0
                && (now.0 as u32).wrapping_sub(last as u32) < min_ticks
        })
}

#[inline]
fn commit(buffer: &LiveBuffer, before: u64, after: u64, head: &[u8], tail: &[u8]) -> bool {
    if head.len() + tail.len() > 8 {
        // Before the commit, since a signal handler may come straight after it.
        arch::thread().payload_end.set(after as u32);
    }
    // SAFETY: `append` saw room for these bytes at `before`, and nothing is written unless the
    // thread's buffer and its commit word are still the same.
    unsafe {
        arch::commit(&Pending {
            buffer,
            before,
            after,
            head: Bytes::new(head),
            tail: Bytes::new(tail),
        })
    }
}

/// Calls `attempt` with a buffer that has room for `bytes`, its commit word and the time, until it
/// commits. If no such buffer can be had, counts `events` as lost. Gives the time either way.
#[inline]
fn append(
    thread: &Thread,
    session: &'static Session,
    stack: u64,
    bytes: usize,
    events: u64,
    attempt: impl Fn(&LiveBuffer, u64, Ticks) -> bool,
) -> Ticks {
    let bytes = bytes.next_multiple_of(8);
    let marks = session.thread_flags & Thread::NO_RSEQ != 0;
    let mut recorded = None;
    if bytes <= session.log.largest_append()
        && thread.place_in(session).is_some()
        && !(marks && thread.is_interrupted(stack))
    {
        recorded = loop {
            // The session was finalized, or a signal handler has forked and this is the child.
            if thread.gate.get().is_closed() {
                break None;
            }
            thread.busy.set(if marks { arch::stack_pointer() } else { 0 });
            let buffer = thread.buffer.get();
            // Read before the clock, so that a signal handler's later records fail the commit.
            let before = buffer.commit.load(Relaxed);
            if before as u32 as usize + bytes <= buffer.limit.load(Relaxed) as usize {
                let ticks = session.log.clock.now();
                if attempt(buffer, before, ticks) {
                    break Some(ticks);
                }
            } else {
                thread.busy.set(0);
                if !thread.next_buffer(session, stack, bytes) {
                    break None;
                }
            }
        };
        thread.busy.set(0);
    }
    recorded.unwrap_or_else(|| {
        if !session.is_finalized() {
            session.log.totals().lost_events.fetch_add(events, Relaxed);
        }
        session.log.clock.now()
    })
}

/// A visit to the running session with the thread joined to it, unless it keeps only counts.
#[inline(always)]
fn timed(thread: &Thread, stack: u64) -> Option<(&'static Session, Visit)> {
    let (session, visit) = running(thread, stack)?;
    if session.log.mode == Mode::Count {
        return None;
    }
    lane(thread, session, FunctionId(0), stack);
    Some((session, visit))
}

/// Records a custom event.
pub extern "C" fn event(value: u64, payload: Bytes<'_>) {
    let Some(thread) = Thread::of_caller() else { return count_only(None) };
    let (stack, payload) = (arch::stack_pointer(), payload.get());
    let Some((session, _visit)) = timed(thread, stack) else { return };
    // What no record can hold is made too large for any buffer, and so is counted as lost.
    let bytes = if payload.len() <= MAX_PAYLOAD - 8 {
        16 + payload.len().next_multiple_of(8)
    } else {
        1 << 30
    };
    append(thread, session, stack, bytes, 1, |buffer, before, ticks| {
        let head = [Word::meta(MetaKind::EVENT, 8 + payload.len(), value).bits(), ticks.0];
        commit(buffer, before, before + LiveBuffer::growth(bytes, 1), head.as_bytes(), payload)
    });
}

/// Gives a task number.
pub extern "C" fn new_task() -> u64 {
    let (Some(thread), stack) = (Thread::of_caller(), arch::stack_pointer()) else { return 0 };
    let Some((session, _visit)) = timed(thread, stack) else { return 0 };
    let mut task = thread.next_task.get();
    if task.is_multiple_of(TASK_BATCH) {
        // Only has to be unique.
        task = session.log.control().tasks.fetch_add(TASK_BATCH, Relaxed) + 1;
    }
    thread.next_task.set(task + 1);
    task
}

/// Records the end of a task.
pub extern "C" fn end_task(site: u32, task: u64, end: &TaskEnd) {
    let (Some(thread), stack) = (Thread::of_caller(), arch::stack_pointer()) else { return };
    let is_on = site != 0 && site & word::PAUSED == 0;
    let Some((session, _visit)) = is_on.then(|| timed(thread, stack)).flatten() else { return };
    let end = TaskEnd { function: (site & word::ID).into(), ..*end };
    let (head, bytes) =
        (Word::meta(MetaKind::TASK_END, size_of::<TaskEnd>(), task), 8 + size_of::<TaskEnd>());
    append(thread, session, stack, bytes, 1, |buffer, before, _| {
        commit(
            buffer,
            before,
            before + LiveBuffer::growth(bytes, 0),
            head.as_bytes(),
            end.as_bytes(),
        )
    });
    session.watch_duration(thread, site, Ticks(end.start.get()), Ticks(end.end.get()));
}

/// Names the calling thread.
pub extern "C" fn name_thread(name: Bytes<'_>) {
    if let Some(thread) = Thread::of_caller().filter(|thread| !thread.is_inside()) {
        let _visit = Visit::begin(thread);
        thread.quietly(|| thread.set_name(name.get()));
    }
}

/// Fires the `on-panic` trigger.
pub extern "C" fn panicked() {
    if let Some(thread) = Thread::of_caller()
        && let Some((session, _visit)) = timed(thread, arch::stack_pointer())
    {
        session.watch_panic(thread);
    }
}

/// Reads the recording's clock.
pub extern "C" fn now() -> u64 {
    super::visit::now().map_or(0, |ticks| ticks.0)
}
