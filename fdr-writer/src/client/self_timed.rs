//! Async calls for a host of the first release, which has no [`TaskRuntime`](crate::abi::TaskRuntime) and leaves their
//! times to the client. They get no links, and are not listed while pending.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::{CallKind, MetaKind, TaskEnd, Word};
use zerocopy::IntoBytes;

use super::runtime::runtime;
use crate::abi::{Bytes, Call, TaskState, UNTIMED};

/// The most bytes that such a host takes after a call record.
const MOST_EXTRA: usize = 256;

/// Differs from one recording to the next. It changes before the host stores any function's word, and is
/// read after a word is loaded, which orders it.
static RECORDING: AtomicU64 = AtomicU64::new(1);

/// Says that a new recording begins, in which the numbers and times of earlier calls mean nothing.
pub fn forget_earlier_calls() {
    RECORDING.fetch_add(1, Relaxed);
}

/// The words of a [`TaskState`]. Only one thread has it at a time, so they order nothing.
struct Account<'a> {
    recording: &'a AtomicU64,
    number: &'a AtomicU64,
    /// Zero unless every poll so far was timed.
    start: &'a AtomicU64,
    busy: &'a AtomicU64,
    polls: &'a AtomicU64,
    /// When the open poll began, or zero if that was not recorded.
    entered: &'a AtomicU64,
    has_begun: &'a AtomicU64,
}

impl Account<'_> {
    fn of(
        TaskState([recording, number, start, busy, polls, entered, has_begun, ..]): &TaskState,
    ) -> Account<'_> {
        Account { recording, number, start, busy, polls, entered, has_begun }
    }

    fn end(&self, word: u32, ticks: u64, outcome: u32) {
        let start = self.start.load(Relaxed);
        let is_whole = start != 0 && self.recording.load(Relaxed) == RECORDING.load(Relaxed);
        if let (Some(runtime), true) = (runtime(), is_whole && ticks != 0) {
            let end = TaskEnd {
                start: start.into(),
                end: ticks.into(),
                busy: self.busy.load(Relaxed).into(),
                polls: self.polls.load(Relaxed).into(),
                outcome: outcome.into(),
                ..TaskEnd::default()
            };
            (runtime.end_task)(word, self.number.load(Relaxed), &end);
        }
    }
}

#[cold]
pub fn begin_poll(state: &TaskState, call: &Call<'_>) {
    let (account, Some(runtime)) = (Account::of(state), runtime()) else { return };
    let is_first = account.has_begun.swap(1, Relaxed) == 0 && call.what & Call::COUNTED == 0;
    account.polls.fetch_add((call.what & Call::PRELUDE == 0).into(), Relaxed);
    let recording = RECORDING.load(Relaxed);
    if account.recording.swap(recording, Relaxed) != recording {
        account.number.store((runtime.new_task)(), Relaxed);
        account.start.store(0, Relaxed);
    }
    let poll =
        Word::meta(MetaKind::POLL, 0, account.number.load(Relaxed) * 2 + u64::from(is_first));
    let mut extra = [0; MOST_EXTRA];
    let values =
        Some(call.extra.get()).filter(|values| values.len() <= MOST_EXTRA - 8).unwrap_or_default();
    extra[..8].copy_from_slice(poll.as_bytes());
    extra[8..][..values.len()].copy_from_slice(values);
    let what = CallKind::Entry as u32 | Call::POLL | if is_first { 0 } else { Call::COUNTED };
    let ticks =
        (runtime.call)(&Call { what, extra: Bytes::new(&extra[..8 + values.len()]), ..*call });
    account.entered.store(ticks, Relaxed);
    if is_first || ticks == 0 {
        account.start.store(ticks, Relaxed);
    }
}

#[cold]
pub fn end_poll(state: &TaskState, call: &Call<'_>, outcome: u32) {
    let account = Account::of(state);
    let (entered @ 1.., Some(runtime)) = (account.entered.load(Relaxed), runtime()) else { return };
    let ticks = (runtime.call)(&Call { what: CallKind::Exit as u32 | Call::POLL, ..*call });
    account.busy.fetch_add(ticks.saturating_sub(entered), Relaxed);
    if ticks == 0 {
        account.start.store(0, Relaxed);
    } else if outcome < UNTIMED {
        account.end(call.word, ticks, outcome);
    }
}

#[cold]
pub fn end_call(state: &TaskState, call: &Call<'_>, outcome: u32) {
    Account::of(state).end(call.word, runtime().map_or(0, |runtime| (runtime.now)()), outcome);
}
