//! Triggers: slow calls, entries of named functions, and panics.
//!
//! A watched function's site word holds the number of its [`Watch`], which sends its events here.
//! Other functions pay nothing. A trigger that fires is posted for the [`service`](crate::output::service).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fdr_core::Ticks;
use fdr_core::record::CallKind;
use fdr_core::table::Trigger;

use super::state::Session;
use super::thread::Thread;
use super::word;
use crate::abi::Call;

const TAIL_CALL: &str = "a function that --slow watches ends in a tail call, and its time ends there; \
                         watch the function that it calls too, or build with -fno-optimize-sibling-calls";

/// What a function is watched for: in the top bit its entry, and below it the ticks that a call may
/// take, or zero for any.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Watch(u64);

const ON_ENTRY: u64 = 1 << 63;

/// The different watches of a session. They are added under the host's lock, before any site word
/// has their number, and that word is stored by a system call or a release store.
pub struct Watches([AtomicU64; 127]);

impl Watches {
    pub fn new() -> Self {
        Watches([const { AtomicU64::new(0) }; _])
    }

    /// The number for a site word: zero if there is nothing to watch, and none if the table is full.
    pub fn number(&self, limit: Option<Ticks>, on_entry: bool) -> Option<u8> {
        let watch = Watch(
            limit.map_or(0, |limit| limit.0.clamp(1, !ON_ENTRY))
                | if on_entry { ON_ENTRY } else { 0 },
        );
        if watch.0 == 0 {
            return Some(0);
        }
        let index = self.0.iter().position(|known| [0, watch.0].contains(&known.load(Relaxed)))?;
        self.0[index].store(watch.0, Relaxed);
        Some(index as u8 + 1)
    }

    fn of(&self, site: u32) -> Watch {
        let index = ((site >> word::WATCH_SHIFT) as usize).wrapping_sub(1);
        Watch(self.0.get(index).map_or(0, |watch| watch.load(Relaxed)))
    }
}

/// The watched calls that a thread has open. Only that thread uses them, so nothing is ordered.
#[repr(C)]
pub struct OpenCalls {
    /// Open calls that found no room. The outermost are the ones that have it.
    untracked: AtomicU64,
    calls: [OpenCall; 16],
}

#[repr(C)]
struct OpenCall {
    /// Zero if this is free.
    site: AtomicU64,
    stack: AtomicU64,
    start: AtomicU64,
}

impl OpenCalls {
    pub fn clear(&self) {
        self.untracked.store(0, Relaxed);
        self.calls.iter().for_each(|call| call.site.store(0, Relaxed));
    }

    fn exactly(&self, site: u32, stack: u64) -> Option<&OpenCall> {
        self.calls.iter().find(|call| {
            (call.site.load(Relaxed), call.stack.load(Relaxed)) == (site.into(), stack)
        })
    }

    fn enter(&self, site: u32, stack: u64, start: Ticks) {
        // A call in this very frame, or in a deeper one, was left by unwinding.
        let free = || self.calls.iter().find(|call| call.site.load(Relaxed) == 0);
        let unwound = || self.calls.iter().find(|call| call.stack.load(Relaxed) < stack);
        match self.exactly(site, stack).or_else(free).or_else(unwound) {
            Some(call) => [(&call.site, site.into()), (&call.stack, stack), (&call.start, start.0)]
                .into_iter()
                .for_each(|(field, value)| field.store(value, Relaxed)),
            None => _ = self.untracked.fetch_add(1, Relaxed),
        }
    }

    /// When the call began. A macro function may leave with another stack pointer than it came with.
    fn leave(&self, site: u32, stack: u64) -> Option<Ticks> {
        let latest = || {
            let was_tracked = self
                .untracked
                .fetch_update(Relaxed, Relaxed, |untracked| untracked.checked_sub(1))
                .is_err();
            let same = self
                .calls
                .iter()
                .filter(|call| was_tracked && call.site.load(Relaxed) == u64::from(site));
            same.max_by_key(|call| call.start.load(Relaxed))
        };
        let call = self.exactly(site, stack).or_else(latest)?;
        let start = Ticks(call.start.load(Relaxed));
        call.site.store(0, Relaxed);
        Some(start)
    }
}

impl Session {
    /// Looks at a watched function's entry or exit, once it has been recorded.
    pub(crate) fn watch_call(&self, thread: &Thread, call: &Call<'_>, kind: CallKind, now: Ticks) {
        let site = call.word & !word::ARGUMENT;
        let (watch, is_poll) = (self.watches.of(site), call.what & Call::POLL != 0);
        let is_later_poll = is_poll && call.what & Call::COUNTED != 0;
        if kind == CallKind::Entry && watch.0 & ON_ENTRY != 0 && !is_later_poll {
            self.fire(thread, Trigger::ENTRY, site, now, now);
        }
        let Some(place) = thread.place_in(self).filter(|_| watch.0 & !ON_ENTRY != 0 && !is_poll)
        else {
            return;
        };
        if kind == CallKind::Entry {
            place.open_calls.enter(site, call.stack, now);
        } else if let Some(start) = place.open_calls.leave(site, call.stack) {
            self.watch_duration(thread, site, start, now);
            // Only keeps the notice from being looked up at each call.
            static NOTICED: AtomicBool = AtomicBool::new(false);
            if kind == CallKind::Tail && !NOTICED.swap(true, Relaxed) {
                thread.quietly(|| self.log.notice(TAIL_CALL));
            }
        }
    }

    /// Fires if a call that has ended took longer than its function may.
    pub(crate) fn watch_duration(&self, thread: &Thread, site: u32, start: Ticks, end: Ticks) {
        let limit = self.watches.of(site).0 & !ON_ENTRY;
        if limit != 0 && end.since(start).0 > limit {
            self.fire(thread, Trigger::SLOW, site, start, end);
        }
    }

    pub(crate) fn watch_panic(&self, thread: &Thread) {
        if self.config.on_panic {
            let now = self.log.clock.now();
            self.fire(thread, Trigger::PANIC, 0, now, now);
        }
    }

    fn fire(&self, thread: &Thread, cause: u32, site: u32, start: Ticks, end: Ticks) {
        self.log.post_trigger(&Trigger {
            start: start.0.into(),
            end: end.0.into(),
            function: (site & word::ID).into(),
            cause: cause.into(),
            thread: thread.number.get().into(),
            pid: self.process().pid().into(),
        });
    }
}
