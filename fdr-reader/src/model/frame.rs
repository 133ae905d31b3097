//! One open call, and what is known about it beyond its function and its times.

use std::ops::Range;

use fdr_core::Nanos;
use fdr_core::metadata::Trailer;

use fdr_core::watched;

use super::function::FunctionIndex;
use super::value::{Argument, Value};

/// A call on a thread's stack.
#[derive(Clone, Debug)]
pub struct Frame {
    pub(crate) function: FunctionIndex,
    pub(crate) flags: u32,
    /// The stack pointer of its entry.
    pub(crate) sp: u64,
    /// When it was last pushed.
    pub(crate) since: u64,
    /// The time in its callees since then.
    pub(crate) children: u64,
    pub(crate) detail: Option<Box<Detail>>,
}

/// What few frames have, kept out of line so that the others stay small.
#[derive(Clone, Debug, Default)]
pub(crate) struct Detail {
    arguments: Vec<Argument>,
    values: Vec<Value>,
    result: Option<Value>,
    poll: Option<Poll>,
    earlier: Option<Earlier>,
    /// The time of its entry, where a window has moved its start.
    entered: Option<u64>,
    /// The same, where that record is gone and a Callers block has it.
    began: Option<u64>,
    /// The precise times of its entry and its exit, where the others are from a coarse clock.
    precise: [Option<u64>; 2],
}

/// The part of a call before it was last suspended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Earlier {
    pub start: u64,
    pub total: u64,
    pub own: u64,
}

/// Names an entry record among those of its thread. Entries sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub time: u64,
    pub sp: u64,
    pub function: FunctionIndex,
}

/// A call that a buffer begins inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub function: FunctionIndex,
    /// Those of its [`Frame`].
    pub flags: u32,
    pub sp: u64,
    pub start: u64,
}

// A Callers block has these flags as they are.
const _: () = assert!(
    Frame::ROOT == watched::Caller::STARTS_STACK
        && Frame::COROUTINE == watched::Caller::COROUTINE
        && Frame::PRESUMED == watched::Caller::PRESUMED
        && Frame::INHERITED == watched::Caller::INHERITED
        && Frame::SPAN == watched::Caller::SPAN
);

impl Caller {
    pub const FLAGS: u32 =
        Frame::ROOT | Frame::COROUTINE | Frame::PRESUMED | Frame::INHERITED | Frame::SPAN;

    pub fn of(frame: &Frame) -> Caller {
        let Frame { function, sp, .. } = *frame;
        Caller {
            function,
            flags: frame.flags & (Self::FLAGS | Frame::INEXACT),
            sp,
            start: frame.began().0,
        }
    }

    /// Its frame, whose time counts from `since`.
    pub fn frame(self, since: u64) -> Frame {
        let mut frame = Frame::new(self.function, self.flags | Frame::INFERRED, self.sp, since);
        frame.detail.get_or_insert_default().began = Some(self.start.min(since));
        frame
    }
}

impl Frame {
    /// Its function may lose an entry or an exit to a switch.
    pub(crate) const INEXACT: u32 = 1;
    /// Its entry is not in the log, or lies before the window.
    pub(crate) const INFERRED: u32 = 2;
    /// Only an exit without an entry ends it; its stack pointer is not known.
    pub(crate) const ANCESTOR: u32 = 4;
    /// It lies far from its caller, so it may be the first frame of another stack.
    pub(crate) const ROOT: u32 = 8;
    /// On the first frame of a stack: the thread has left that stack and come back.
    pub(crate) const COROUTINE: u32 = 16;
    /// Records were missed while it was open, so it may have ended.
    pub(crate) const PRESUMED: u32 = 32;
    /// Its thread was forked inside it.
    pub(crate) const INHERITED: u32 = 64;
    /// It has ended in a tail call, and its time runs on to the thread's next event.
    pub(crate) const JUMPED: u32 = 128;
    /// One of its callees has, and may have taken some of its own time.
    pub(crate) const HAS_JUMPED_CALLEE: u32 = 256;
    /// It is a span, which only its own exit ends. Its stack pointer is raised to make room for its callees.
    pub(crate) const SPAN: u32 = 512;

    #[inline]
    pub(crate) fn new(function: FunctionIndex, flags: u32, sp: u64, since: u64) -> Self {
        Frame { function, flags, sp, since, children: 0, detail: None }
    }

    #[inline]
    pub(crate) fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub(crate) fn earlier(&self) -> Option<Earlier> {
        self.detail.as_ref()?.earlier
    }

    pub(crate) fn set_earlier(&mut self, earlier: Earlier) {
        self.detail.get_or_insert_default().earlier = Some(earlier);
    }

    /// The record that began it. Only the frames of inexact functions keep this across a window.
    pub(crate) fn entry(&self) -> Entry {
        let entered = self.detail.as_ref().and_then(|detail| detail.entered);
        Entry { time: entered.unwrap_or(self.start().0), sp: self.sp, function: self.function }
    }

    /// Forgets its times, for a window that opens at `time`.
    pub(crate) fn restart(&mut self, time: u64) {
        if self.has(Self::INEXACT) {
            let entered = self.entry().time;
            self.detail.get_or_insert_default().entered = Some(entered);
        }
        if let Some(detail) = &mut self.detail {
            detail.earlier = None;
        }
        self.since = time;
        self.children = 0;
        self.flags |= Self::INFERRED;
    }

    /// Takes in what followed its entry record.
    pub(crate) fn annotate(&mut self, trailer: &Trailer<'_>) {
        if let Some((task, first)) = trailer.poll {
            let root = trailer.root.unwrap_or(task);
            self.detail.get_or_insert_default().poll = Some(Poll { task, first, root });
        }
        let arguments = trailer.arguments().map(|(kind, bits)| Argument::new(kind, bits));
        if arguments.len() > 0 {
            self.detail.get_or_insert_default().arguments = arguments.collect();
        }
        if let Some(record) = trailer.values {
            self.detail.get_or_insert_default().values = Value::all_in(record).collect();
        }
    }

    /// Takes in what followed its exit record.
    pub(crate) fn annotate_exit(&mut self, trailer: &Trailer<'_>) {
        if let Some(record) = trailer.values {
            self.detail.get_or_insert_default().result = Value::all_in(record).next();
        }
    }

    /// Takes the precise time of its entry or its exit.
    pub(crate) fn set_precise(&mut self, is_exit: bool, time: u64) {
        self.detail.get_or_insert_default().precise[usize::from(is_exit)] = Some(time);
    }

    /// When it began by the precise clock, if it has a trigger and its other times are from a coarse one.
    pub(crate) fn precise_start(&self) -> Option<Nanos> {
        if self.is_inferred() { None } else { self.detail.as_ref()?.precise[0].map(Nanos) }
    }

    /// When it began and ended by the precise clock, if it is over, has a trigger, and its other times are from a
    /// [coarse clock](crate::CoarseClock).
    #[inline]
    pub fn precise_times(&self) -> Option<Range<Nanos>> {
        let end = Nanos(self.detail.as_ref()?.precise[1]?);
        self.precise_start().map(|start| start..end.max(start))
    }

    /// The function that was called.
    #[inline]
    pub fn function(&self) -> FunctionIndex {
        self.function
    }

    /// When the call began. For an inferred frame, the earliest time at which it is known to be open.
    #[inline]
    pub fn start(&self) -> Nanos {
        Nanos(self.earlier().map_or(self.since, |earlier| earlier.start))
    }

    /// When the call began, if the ring has overwritten its entry and the log remembers it all the same.
    /// Otherwise its [start](Self::start).
    #[inline]
    pub fn began(&self) -> Nanos {
        self.remembered().map_or(self.start(), Nanos)
    }

    #[inline]
    pub(crate) fn remembered(&self) -> Option<u64> {
        self.detail.as_ref()?.began
    }

    /// Whether [`began`](Self::began) is only the earliest time at which the call is known, or thought, to be open.
    #[inline]
    pub(crate) fn lacks_start(&self) -> bool {
        self.is_inferred() && self.remembered().is_none() || self.has(Self::PRESUMED)
    }

    /// Whether the call began before the log or its window did, so that its start is unknown.
    #[inline]
    pub fn is_inferred(&self) -> bool {
        self.has(Self::INFERRED)
    }

    /// Whether the call was on the stack before, left it unfinished and has come back.
    #[inline]
    pub fn is_resumed(&self) -> bool {
        self.earlier().is_some()
    }

    /// The recorded arguments. [`Function::arguments`](crate::Function::arguments) has their names.
    pub fn arguments(&self) -> &[Argument] {
        self.detail.as_ref().map_or(&[], |detail| &detail.arguments)
    }

    /// The same, with those of every other kind.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        let values = self.detail.as_ref().map_or(&[][..], |detail| &detail.values);
        self.arguments().iter().copied().map(Value::Plain).chain(values.iter().cloned())
    }

    /// What the call has returned, if it is over and that was recorded.
    pub fn result(&self) -> Option<&Value> {
        self.detail.as_ref()?.result.as_ref()
    }

    /// Whether the call is over, and has ended in a tail call of code that is not recorded. Its time then runs on to
    /// the thread's next event, and is an upper bound: its caller may have had the last of that.
    #[inline]
    pub fn includes_tail_call(&self) -> bool {
        self.has(Self::JUMPED)
    }

    /// Which call this polls, if the function is async.
    #[inline]
    pub fn poll(&self) -> Option<Poll> {
        self.detail.as_ref()?.poll
    }

    /// Whether the function's counter went up at this frame's entry, and that entry is in the log.
    #[inline]
    pub(crate) fn is_counted(&self) -> bool {
        !self.is_inferred() && self.poll().is_none_or(|poll| poll.first)
    }
}

/// One poll of an async call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Poll {
    /// The call's number in its process, as in [`Task::id`](crate::Task::id).
    pub task: u64,
    /// Whether the call began with this poll.
    pub first: bool,
    /// The number of the outermost async call that awaits it, or else its own.
    pub root: u64,
}
