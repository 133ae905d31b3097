//! The recording path in Rust: where every event arrives that the machine code cannot serve alone.
//!
//! Nothing here locks, allocates, panics or changes `errno`, and all of it may run in a signal
//! handler. An event that cannot be recorded is counted.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::Ticks;
use fdr_core::record::{CallKind, MAX_PAYLOAD, MetaKind, TaskEnd, Word};
use zerocopy::IntoBytes;

use super::admission::{self, Admitted, count_as_guest, visit_timed};
use super::append::{self, CallRecord, append};
use super::state::Session;
use super::tasks::joining;
use super::thread::Thread;
use super::values::{Moment, Room};
use super::visit::Visit;
use super::{current, firing};
use crate::abi::{Bytes, Call};
use crate::append::site_word;
use crate::arch::{self, Registers};
use crate::sys::critical_section;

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

/// Counts and records an entry or an exit. Gives its ticks, or zero.
pub extern "C" fn call(call: &Call<'_>) -> u64 {
    record(call, None)
}

fn record(call: &Call<'_>, registers: Option<Registers>) -> u64 {
    let Some(event) = admission::admit(call) else { return 0 };
    let Admitted { thread, session, word, .. } = event;
    let kind = Call::kind(call.what);
    let has_trigger = word >> site_word::TRIGGER_SHIFT != 0;
    if has_trigger
        && session.triggers.of(word).has_polls()
        && let Some(registers) = registers
    {
        // SAFETY: only the functions of sleds and detours have such a trigger.
        unsafe { joining::record(&event, call, registers) };
        return 0;
    }
    let counters = event.count(call);
    if !event.prepare_record(call.stack) {
        return 0;
    }
    let extra = call.extra.get();
    let mut record = CallRecord { kind, word, stack: call.stack, extra, filtered_events: None };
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
    let values = match (session.signatures.of(record.function()), record.kind) {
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

/// Records a custom event.
pub extern "C" fn event(value: u64, payload: Bytes<'_>) {
    let Some(thread) = Thread::of_caller() else { return count_as_guest(None) };
    let stack = arch::stack_pointer();
    let Some((session, _visit)) = visit_timed(thread, stack) else { return };
    append_event(thread, session, stack, None, (value, payload.get()));
}

/// Records a custom event of a callsite, unless that is off.
pub extern "C" fn callsite_event(word: u32, payload: Bytes<'_>) {
    /// Formatting it has taken about as long as this many events.
    const FORMATTING: u64 = 8;
    let stack = arch::stack_pointer();
    let call = Call { word, what: Call::COUNTED, stack, extra: Bytes::new(&[]) };
    let Some(event) = admission::admit(&call) else { return };
    event.count(&call);
    if event.prepare_record(stack) {
        if let Some(member) = event.thread.member() {
            member.add_slow_events(FORMATTING);
        }
        let site = Word::meta(MetaKind::EVENT_SITE, 0, event.function().0.into());
        append_event(event.thread, event.session, stack, Some(site), (0, payload.get()));
    }
}

/// Appends an Event record with this value and these bytes, after `site`.
#[inline]
fn append_event(
    thread: &Thread,
    session: &'static Session,
    stack: u64,
    site: Option<Word>,
    (value, payload): (u64, &[u8]),
) {
    if 8 + payload.len() > MAX_PAYLOAD {
        session.log.totals().lost_events.fetch_add(1, Relaxed);
        return;
    }
    let word = Word::meta(MetaKind::EVENT, 8 + payload.len(), value);
    let first = usize::from(site.is_none());
    append(thread, session, stack, 8 * (3 - first) + payload.len(), |attempt| {
        let head = [site.map_or(0, Word::bits), word.bits(), attempt.now.0];
        // SAFETY: these are the bytes that were asked for.
        unsafe { attempt.commit(head[first..].as_bytes(), payload, 1) }
    });
}

/// Counts a call of which neither the entry nor the exit can be recorded.
pub extern "C" fn lose_call(word: u32) {
    if site_word::is_on(word) {
        admission::lose_call(fdr_core::FunctionId(word & site_word::ID));
    }
}

/// Gives an async call its number, or zero.
pub extern "C" fn new_task() -> u64 {
    let Some(thread) = Thread::of_caller() else { return 0 };
    let Some((session, _visit)) = visit_timed(thread, arch::stack_pointer()) else { return 0 };
    thread.take_call_number(session)
}

/// Records the end of an async call that has timed itself.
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
        firing::at_panic_hook(session, thread);
    }
}

/// Reads the recording's clock. Zero if there is none.
pub extern "C" fn now() -> u64 {
    current::now().map_or(0, |ticks| ticks.0)
}
