//! Reads a thread's buffers for the ledger: how hot each function is, who calls it, and whether it has been slow.
//!
//! It pairs entries and exits more roughly than the reader does. A mistake only changes which functions go.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::{Call, CallKind, MetaKind, Record, Records};
use fdr_core::{FunctionId, Nanos, TickRate, Ticks};
use zerocopy::FromBytes;

use super::ledger::{Ledger, PLACES, Standing};
use super::workload::Mix;

/// A call of this length makes its function one that has been slow.
const SLOW: Nanos = Nanos(1_000_000);
/// Longer calls tell no more for their events.
const LONG: Nanos = Nanos(20_000);

/// How many of a thread's innermost calls are followed.
const DEPTH: usize = 64;

#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
struct Frame {
    function: u32,
    /// How many watched calls it lies in, itself included.
    watched: u32,
    stack: u64,
    since: u64,
    children: u64,
}

/// A function, and roughly its self time in the latest outermost watched call.
#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub struct Culprit {
    pub function: u64,
    pub ticks: u64,
}

/// A thread's open calls, from one of its buffers to the next.
#[derive(Clone, FromBytes)]
#[repr(C)]
pub struct OpenCalls {
    /// The thread's number, and the sequence number of the buffer that comes next.
    next: [u32; 2],
    depth: usize,
    frames: [Frame; DEPTH],
    pub culprits: [Culprit; 8],
}

impl OpenCalls {
    /// Turns to a buffer. What was open before is unknown unless that is the next one.
    pub fn turn_to(&mut self, [thread, sequence]: [u32; 2]) {
        if self.next != [thread, sequence] {
            self.depth = 0;
        }
        self.next = [thread, sequence.wrapping_add(1)];
    }

    #[inline]
    fn frames(&mut self) -> &mut [Frame] {
        self.frames.get_mut(..self.depth).unwrap_or_default()
    }

    #[inline]
    fn push(&mut self, frame: Frame) {
        if self.depth >= DEPTH {
            self.frames.copy_within(DEPTH / 2.., 0);
            self.depth = DEPTH / 2;
        }
        self.frames[self.depth % DEPTH] = frame;
        self.depth += 1;
    }

    /// Of functions that share a place, one with most of their time keeps it.
    fn blame(&mut self, function: u32, ticks: u64) {
        let culprit = &mut self.culprits[function as usize % 8];
        if culprit.function == u64::from(function) {
            culprit.ticks = culprit.ticks.saturating_add(ticks);
        } else if ticks > culprit.ticks {
            *culprit = Culprit { function: function.into(), ticks: ticks - culprit.ticks };
        } else {
            culprit.ticks -= ticks;
        }
    }
}

/// A bit for each function. It is set before the function is on, and orders nothing.
struct Marks(Box<[AtomicU64]>);

impl Marks {
    fn new() -> Marks {
        Marks((0..PLACES / 64).map(|_| AtomicU64::new(0)).collect())
    }

    fn bit(&self, FunctionId(id): FunctionId) -> Option<(&AtomicU64, u64)> {
        Some((self.0.get(id as usize % PLACES / 64)?, 1 << (id % 64)))
    }

    fn set(&self, function: FunctionId) {
        if let Some((word, bit)) = self.bit(function) {
            word.fetch_or(bit, Relaxed);
        }
    }

    #[inline]
    fn has(&self, function: FunctionId) -> bool {
        self.bit(function).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
    }
}

/// What a scan goes by.
pub struct Scanner {
    slow: u64,
    long: u64,
    /// The functions with a trigger.
    watched: Marks,
    /// Those whose callees may lie above them on the stack.
    spans: Marks,
}

/// What a buffer holds.
#[derive(Default)]
pub struct Scanned {
    pub mix: Mix,
    pub watched_events: u64,
}

impl Scanner {
    /// By a coarse clock with this `period`, any call may seem to take that long, or no time.
    pub fn new(rate: TickRate, Ticks(period): Ticks) -> Scanner {
        let [slow, long] = [SLOW, LONG].map(|length| rate.to_ticks(length).0);
        Scanner {
            slow: slow + 2 * period,
            long: long.max(period),
            watched: Marks::new(),
            spans: Marks::new(),
        }
    }

    pub fn watch(&self, function: FunctionId) {
        self.watched.set(function);
    }

    pub fn note_span(&self, function: FunctionId) {
        self.spans.set(function);
    }

    /// Follows the calls in `records`. Their events go into the window if it `counts`.
    pub fn scan(
        &self,
        records: Records<'_>,
        open: &mut OpenCalls,
        ledger: &mut Ledger,
        counts: bool,
    ) -> Scanned {
        forget_shed(open, ledger);
        let mut scanned = Scanned::default();
        for record in records.flatten() {
            let call = match record {
                Record::Call(call) => call,
                Record::Meta(meta) => {
                    if meta.kind == MetaKind::EVENT_SITE && counts {
                        count_event(FunctionId(meta.value as u32), ledger);
                    }
                    continue;
                }
            };
            let is_watched = self.watched.has(call.function);
            let mut unlisted = Standing::default();
            let Seen { marks, caller, length } = if call.kind == CallKind::Entry {
                self.enter(&call, is_watched, open, ledger)
            } else {
                self.leave(&call, open)
            };
            let standing = ledger.standings.of(call.function).unwrap_or(&mut unlisted);
            standing.flags |= marks;
            if caller != 0 {
                standing.note_caller(caller);
            }
            if counts && (standing.events > 0 || ledger.active.push(call.function.0)) {
                standing.events = standing.events.saturating_add(1);
                standing.calls =
                    standing.calls.saturating_add((call.kind == CallKind::Entry).into());
                standing.ticks = standing.ticks.saturating_add(length.0.min(self.long));
            }
            scanned.mix.add(call.function);
            scanned.watched_events += u64::from(is_watched);
        }
        scanned
    }

    #[inline]
    fn enter(
        &self,
        call: &Call,
        is_watched: bool,
        open: &mut OpenCalls,
        ledger: &mut Ledger,
    ) -> Seen {
        let is_gone = |frame: &Frame| {
            let is_left = frame.stack < call.stack
                || frame.stack == call.stack && frame.function == call.function.0;
            is_left && !self.spans.has(FunctionId(frame.function))
        };
        while open.frames().last().is_some_and(is_gone) {
            open.depth -= 1;
        }
        let caller = open.frames().last().copied().unwrap_or_default();
        if is_watched {
            for frame in open.frames() {
                ledger.standings.at(frame.function).flags |= Standing::NEAR_WATCHED;
            }
            if caller.watched == 0 {
                open.culprits = Default::default();
            }
        }
        open.push(Frame {
            function: call.function.0,
            watched: caller.watched.saturating_add(is_watched.into()),
            stack: call.stack,
            since: call.ticks.0,
            children: 0,
        });
        let is_near = caller.watched > 0 && self.watched.has(FunctionId(caller.function));
        let marks = if is_near { Standing::NEAR_WATCHED } else { 0 };
        Seen { marks, caller: caller.function, length: Ticks(0) }
    }

    #[inline]
    fn leave(&self, call: &Call, open: &mut OpenCalls) -> Seen {
        let is_own = |frame: &Frame| frame.function == call.function.0;
        let Some(index) = open.frames().iter().rposition(is_own) else { return Seen::default() };
        let frame = open.frames[index % DEPTH];
        open.depth = index;
        let length = call.ticks.since(Ticks(frame.since));
        if let Some(caller) = open.frames().last_mut() {
            caller.children = caller.children.saturating_add(length.0.max(1));
        }
        if frame.watched > 0 {
            open.blame(frame.function, length.0.saturating_sub(frame.children));
        }
        let mut marks = if frame.children > 0 { Standing::HAS_CALLEES } else { 0 };
        if length.0 >= self.slow {
            marks |= Standing::WAS_SLOW;
        }
        Seen { marks, caller: 0, length }
    }
}

/// What one event says of its function.
#[derive(Default)]
struct Seen {
    /// Flags of a [`Standing`].
    marks: u32,
    /// At an entry, the caller's id if that is known.
    caller: u32,
    /// At an exit, how long the call took.
    length: Ticks,
}

/// Takes a custom event for a call of its site that tells nothing of time.
fn count_event(site: FunctionId, ledger: &mut Ledger) {
    /// It costs as much as this many entries and exits.
    const WEIGHT: u32 = 16;
    if let Some(standing) = ledger.standings.of(site)
        && (standing.events > 0 || ledger.active.push(site.0))
    {
        standing.events = standing.events.saturating_add(WEIGHT);
        standing.calls = standing.calls.saturating_add(1);
    }
}

/// Takes out the calls that will have no exit.
fn forget_shed(open: &mut OpenCalls, ledger: &mut Ledger) {
    let depth = open.frames().len();
    open.depth = 0;
    for index in 0..depth {
        let frame = open.frames[index % DEPTH];
        if !ledger.standings.at(frame.function).has(Standing::SHED) {
            open.push(frame);
        }
    }
}
