//! Appends from Rust: the records that the machine code cannot write alone.
//!
//! An append looks at the buffer, prepares its records, and commits them only if the buffer is still as it
//! was. If a signal handler came between, it starts over. The caller is on a visit.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::{CallKind, MetaKind, STACK_WINDOW, Word};
use fdr_core::{FunctionId, Ticks};
use zerocopy::IntoBytes;

use super::state::Session;
use super::thread::Thread;
use crate::abi::Bytes;
use crate::append::buffer::{LiveBuffer, Pending};
use crate::append::site_word;
use crate::append::state::AppendState;
use crate::arch;
use crate::log::coarse;

/// One attempt at an append, to a buffer that has room for it.
pub struct Attempt<'a> {
    thread: &'a Thread,
    buffer: &'a LiveBuffer,
    /// The buffer's commit word, read before the clock.
    before: u64,
    pub now: Ticks,
}

impl Attempt<'_> {
    /// Commits `head` and `tail`, of which `events` records are events. Says whether it did.
    ///
    /// # Safety
    ///
    /// Padded to whole words, they must be no longer than the bytes that the append has asked for.
    #[inline(always)]
    pub unsafe fn commit(&self, head: &[u8], tail: &[u8], events: usize) -> bool {
        let bytes = head.len() + tail.len().next_multiple_of(8);
        let after = self.before + LiveBuffer::growth(bytes, events);
        if bytes > 8 {
            // Before the commit, since a signal handler may come straight after it.
            self.thread.payload_end.set(after as u32);
        }
        let (head, tail) = (Bytes::new(head), Bytes::new(tail));
        // SAFETY: the caller's promise. Nothing is written unless the buffer is still as it was.
        unsafe {
            arch::commit(&Pending { buffer: self.buffer, before: self.before, after, head, tail })
        }
    }

    /// Whether the buffer's last record is an entry of `function`, less than `min_ticks` ago.
    fn follows_recent_entry(&self, function: FunctionId, min_ticks: u32) -> bool {
        let Some((words @ [.., last], _)) = self.buffer.words() else { return false };
        let last = last.load(Relaxed);
        size_of_val(words) > self.thread.payload_end.get() as usize
            && self.has_time_base()
            && last & 3 == CallKind::Entry as u64
            && (last >> 32) as u32 & site_word::ID == function.0
            && (self.now.0 as u32).wrapping_sub(last as u32) < min_ticks
    }

    #[inline]
    fn has_time_base(&self) -> bool {
        (self.now.0 >> 32) as u32 == self.buffer.time_high.load(Relaxed)
    }

    /// Takes the last record back, and says whether it did.
    fn take_back(&self) -> bool {
        let Attempt { buffer, before, .. } = *self;
        let nothing = Bytes::new(&[]);
        // SAFETY: this writes no bytes.
        unsafe {
            arch::commit(&Pending {
                buffer,
                before,
                after: before - 8,
                head: nothing,
                tail: nothing,
            })
        }
    }
}

/// Makes attempts at appending `bytes` until one commits. If the thread can get no buffer with that room,
/// counts an event as lost. Gives the time either way.
#[inline(always)]
pub fn append(
    thread: &Thread,
    session: &'static Session,
    stack: u64,
    bytes: usize,
    attempt: impl Fn(&Attempt<'_>) -> bool,
) -> Ticks {
    append_by(thread, session, (stack, bytes), || coarse::stamp(&session.log), attempt)
}

#[inline(always)]
fn append_by(
    thread: &Thread,
    session: &'static Session,
    (stack, bytes): (u64, usize),
    clock: impl Fn() -> Ticks,
    attempt: impl Fn(&Attempt<'_>) -> bool,
) -> Ticks {
    let bytes = bytes.next_multiple_of(8);
    // Without rseq, `busy` tells a signal handler that it has interrupted an append.
    let sets_busy = session.thread_flags & AppendState::NO_RSEQ != 0;
    if bytes <= session.log.ring().largest_append()
        && thread.member_of(session).is_some()
        && !(sets_busy && thread.is_interrupted(stack))
    {
        // The gate closes if the session is finalized, or a signal handler forks and this is the child.
        while !thread.gate.get().is_closed() {
            thread.busy.set(if sets_busy { arch::stack_pointer() } else { 0 });
            let buffer = thread.buffer.get();
            // Read before the clock, so that a signal handler's later records fail the commit.
            let before = buffer.commit.load(Relaxed);
            if buffer.has_room(before, bytes) {
                let now = clock();
                if attempt(&Attempt { thread, buffer, before, now }) {
                    thread.busy.set(0);
                    return now;
                }
            } else {
                thread.busy.set(0);
                if !thread.next_buffer(session, stack, bytes) {
                    break;
                }
            }
        }
        thread.busy.set(0);
    }
    if !session.is_finalized() {
        session.log.totals().lost_events.fetch_add(1, Relaxed);
    }
    clock()
}

/// An entry or an exit.
pub struct CallRecord<'a> {
    pub kind: CallKind,
    /// The function's site word.
    pub word: u32,
    pub stack: u64,
    /// Whole metadata records to follow it.
    pub extra: &'a [u8],
    /// The thread's count of filtered events, if this is an exit that may take a recent entry back.
    pub filtered_events: Option<&'a AtomicU64>,
}

impl CallRecord<'_> {
    #[inline(always)]
    pub fn function(&self) -> FunctionId {
        FunctionId(self.word & site_word::ID)
    }
}

/// Appends a call record, and gives its time: the precise one if a trigger goes by that.
#[inline(always)]
pub fn call(thread: &Thread, session: &'static Session, call: &CallRecord<'_>) -> Ticks {
    call_with(thread, session, call, 0, |_| [0])
}

/// The same, with the next `more` words that `head` gives for that time between the record and its extra ones. The first
/// word of the head is the record's place.
#[inline(always)]
pub fn call_with<const N: usize>(
    thread: &Thread,
    session: &'static Session,
    call: &CallRecord<'_>,
    more: usize,
    head: impl Fn(Ticks) -> [u64; N],
) -> Ticks {
    if session.log.coarse_clock().is_some() && session.triggers.of(call.word).is_timed() {
        return precise_call(thread, session, call, more, head);
    }
    stamped_call(thread, session, call, more, head)
}

/// Puts a Precise record after the words of the head.
#[inline(never)]
fn precise_call<const N: usize>(
    thread: &Thread,
    session: &'static Session,
    call: &CallRecord<'_>,
    more: usize,
    head: impl Fn(Ticks) -> [u64; N],
) -> Ticks {
    const ROOM: usize = 12;
    const { assert!(N + 2 <= ROOM) };
    let (len, precise) = (N.min(1 + more), Cell::new(None));
    let longer_head = |_| {
        let (now, mut words) = (session.log.clock.now(), [0; ROOM]);
        precise.set(Some(now));
        words[..N].copy_from_slice(&head(now));
        words[len..len + 2].copy_from_slice(&[Word::meta(MetaKind::PRECISE, 8, 0).bits(), now.0]);
        words
    };
    stamped_call(thread, session, call, len + 1, longer_head);
    precise.get().unwrap_or_else(|| session.log.clock.now())
}

#[inline(always)]
fn stamped_call<const N: usize>(
    thread: &Thread,
    session: &'static Session,
    call: &CallRecord<'_>,
    more: usize,
    head: impl Fn(Ticks) -> [u64; N],
) -> Ticks {
    let len = N.min(1 + more);
    append(thread, session, call.stack, 8 * len + call.extra.len(), |attempt| {
        if let Some(filtered_events) = call.filtered_events
            && attempt.follows_recent_entry(call.function(), session.min_ticks)
        {
            let is_taken_back = attempt.take_back();
            if is_taken_back {
                // Counts order nothing.
                filtered_events.fetch_add(2, Relaxed);
            }
            return is_taken_back;
        }
        let offset = call.stack.wrapping_sub(attempt.buffer.stack_base.load(Relaxed));
        if offset >= STACK_WINDOW {
            arch::rebase_stack(call.stack);
            return false;
        }
        if !attempt.has_time_base() {
            arch::rebase_time(attempt.now.0 >> 32);
            return false;
        }
        let mut head = head(attempt.now);
        head[0] = Word::call(call.kind, call.function(), attempt.now, offset).bits();
        // SAFETY: these are the bytes that were asked for.
        unsafe { attempt.commit(head[..len].as_bytes(), call.extra, 1) }
    })
}

/// Appends a metadata record that is no event. The payload is whole words.
pub fn metadata(
    thread: &Thread,
    session: &'static Session,
    stack: u64,
    (kind, value): (MetaKind, u64),
    payload: &[u8],
) {
    let head = Word::meta(kind, payload.len(), value);
    append(thread, session, stack, size_of_val(&head) + payload.len(), |attempt| {
        // SAFETY: these are the bytes that were asked for.
        unsafe { attempt.commit(head.as_bytes(), payload, 0) }
    });
}

/// Appends whole metadata records that are no events, without reading the clock.
#[inline(always)]
pub fn timeless(thread: &Thread, session: &'static Session, stack: u64, records: &[u8]) {
    append_by(thread, session, (stack, records.len()), Ticks::default, |attempt| {
        // SAFETY: these are the bytes that were asked for.
        unsafe { attempt.commit(records, &[], 0) }
    });
}

/// One attempt at an append of `bytes`, for a thread whose gate lets the machine code append. It needs no visit.
#[inline(always)]
fn try_attempt(thread: &Thread, bytes: usize, clock: impl Fn() -> Ticks) -> Option<Attempt<'_>> {
    let buffer = thread.buffer.get();
    // Read before the clock, so that a signal handler's later records fail the commit.
    let before = buffer.commit.load(Relaxed);
    buffer.has_room(before, bytes).then(|| Attempt { thread, buffer, before, now: clock() })
}

/// What [`call_with`] does, if such an attempt is enough. `clock` reads the recording's clock.
#[inline(always)]
pub fn try_call<const N: usize>(
    thread: &Thread,
    clock: impl Fn() -> Ticks,
    call: &CallRecord<'_>,
    more: usize,
    head: impl Fn(Ticks) -> [u64; N],
) -> Option<Ticks> {
    let len = N.min(1 + more);
    let attempt = try_attempt(thread, 8 * len + call.extra.len().next_multiple_of(8), clock)?;
    let offset = call.stack.wrapping_sub(attempt.buffer.stack_base.load(Relaxed));
    if offset >= STACK_WINDOW || !attempt.has_time_base() {
        return None;
    }
    let mut head = head(attempt.now);
    head[0] = Word::call(call.kind, call.function(), attempt.now, offset).bits();
    // SAFETY: these are the bytes that were asked for.
    unsafe { attempt.commit(head[..len].as_bytes(), call.extra, 1) }.then_some(attempt.now)
}

/// Likewise for [`timeless`].
#[inline(always)]
pub fn try_timeless(thread: &Thread, records: &[u8]) -> Option<()> {
    let attempt = try_attempt(thread, records.len(), Ticks::default)?;
    // SAFETY: these are the bytes that were asked for.
    unsafe { attempt.commit(records, &[], 0) }.then_some(())
}
