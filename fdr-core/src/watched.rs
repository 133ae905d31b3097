//! The blocks that a supervisor keeps up to date while it watches a recording: when the threads waited, how they
//! ended, which calls they were in, and the sums over the whole run.
//!
//! Each body starts with a [`Rewritten`]. A [`Span`] here counts from the start of the payload after that.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::table::Span;

/// The front of a block that changes after it has been published. A copy of it may be torn.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Rewritten {
    /// Grows with each block of this kind that is begun.
    pub serial: U64,
    /// It holds what became known after this time.
    pub since: U64,
    /// And up to this one. It is stored after the payload that it stands for.
    pub until: U64,
    /// The bytes of the payload.
    pub len: U32,
    /// The CRC-32 of the first two fields and the payload.
    pub checksum: U32,
}

pub use crc32fast::Hasher;

impl Rewritten {
    /// What the checksum of a block starts from.
    pub fn hasher(&self) -> crc32fast::Hasher {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.serial, self.since].as_bytes());
        hasher
    }

    /// The front and the payload of a block's body, unless that is torn.
    pub fn of(body: &[u8]) -> Option<(&Rewritten, &[u8])> {
        let (front, rest) = Rewritten::ref_from_prefix(body).ok()?;
        let payload = rest.get(..front.len.get() as usize)?;
        let mut hasher = front.hasher();
        hasher.update(payload);
        (front.serial != 0 && hasher.finalize() == front.checksum.get()).then_some((front, payload))
    }
}

/// A time for which a thread was off its core. A Waits block is a list of those that ended in its time.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Wait {
    /// In ticks.
    pub start: U64,
    /// Likewise.
    pub end: U64,
    /// The thread's id in the supervisor's namespace.
    pub tid: U32,
    /// The core that it ran on afterwards, or that it left if the wait has not ended.
    pub cpu: U16,
    /// [`Wait::BLOCKED`], [`Wait::PREEMPTED`] or [`Wait::UNKNOWN`]. Zero for no wait.
    pub kind: u8,
    /// Zero.
    pub reserved: u8,
}

impl Wait {
    /// The thread went to sleep.
    pub const BLOCKED: u8 = 1;
    /// It could have run on.
    pub const PREEMPTED: u8 = 2;
    /// Its context switches were lost.
    pub const UNKNOWN: u8 = 3;
}

/// The start of a Lives block.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Lives {
    /// [`ThreadLife`] entries.
    pub threads: Span,
    /// [`ProcessLife`] entries.
    pub processes: Span,
}

/// What the kernel has told of a recorded thread.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct ThreadLife {
    /// Its number in the recording.
    pub number: U32,
    /// Its id in its [`Wait`]s.
    pub tid: U32,
    /// Its waits are known from this time.
    pub followed_from: U64,
    /// And up to this one. Zero if they never were.
    pub followed_until: U64,
    /// The wait that it is in then. If none, only the core that it runs on.
    pub wait: Wait,
    /// The name that it has taken since its last buffer began, or zeros.
    pub name: [u8; 16],
}

/// What has become of a recorded process.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct ProcessLife {
    /// When it ended, or was last seen running.
    pub ticks: U64,
    /// Its id, as in its buffers.
    pub pid: U32,
    /// The number of the program that it ran.
    pub program: U32,
    /// [`ProcessLife::RUNNING`] or one of the others.
    pub state: u8,
    /// The exit status, or the signal.
    pub code: u8,
    /// Zero.
    pub reserved: [u8; 6],
}

impl ProcessLife {
    /// It has not ended.
    pub const RUNNING: u8 = 0;
    /// It has, and we could not learn how.
    pub const ENDED: u8 = 1;
    /// It has exited.
    pub const EXITED: u8 = 2;
    /// A signal has killed it.
    pub const KILLED: u8 = 3;
    /// It has gone on to run another program.
    pub const REPLACED: u8 = 4;
    /// `fdr attach` has left it.
    pub const LEFT: u8 = 5;
}

/// One thread in a Callers block, followed by its [`Caller`]s. They tell the stack at which each buffer begins.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Callers {
    /// The thread's number.
    pub thread: U32,
    /// The first and the last sequence number that they tell it for.
    pub sequences: [U32; 2],
    /// Below this sequence number, they tell of every call that was entered in the recording.
    pub whole_until: U32,
    /// How many follow.
    pub count: U64,
}

/// A call that was open when some buffers of its thread began. Those of one buffer come outermost first.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Caller {
    /// When it was entered.
    pub start: U64,
    /// The stack pointer of its entry.
    pub stack_pointer: U64,
    /// The first and the last of those buffers.
    pub sequences: [U32; 2],
    /// Its function's id.
    pub function: U32,
    /// [`Caller::STARTS_STACK`] and the other flags.
    pub flags: U32,
}

impl Caller {
    /// It lies far from its caller.
    pub const STARTS_STACK: u32 = 8;
    /// The thread has left that stack and come back.
    pub const COROUTINE: u32 = 16;
    /// Records were missed while it was open, so it may have ended unseen.
    pub const PRESUMED: u32 = 32;
    /// It is a call of the thread that this one was forked from.
    pub const INHERITED: u32 = 64;
    /// It is a span, which only its own exit ends.
    pub const SPAN: u32 = 512;
}

/// The start of a Run block. Its times are in nanoseconds, at the header's rate.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Run {
    /// [`RunFunction`] entries. Those with one id add up.
    pub functions: Span,
    /// The buckets of their histograms, in the same order: each a count times 65,536 plus a bucket's number.
    pub buckets: Span,
    /// [`RunNode`] entries. Those with one stack add up.
    pub nodes: Span,
    /// The events that the sums hold.
    pub events: U64,
    /// The calls that got no node, and whose time went to a caller's.
    pub merged_calls: U64,
    /// 1 if the threads' waits were followed.
    pub has_waits: U32,
    /// 1 if the counts lack calls that took no tick of a coarse clock.
    pub is_thinned: U32,
    /// The events that the ring held then.
    pub events_in_ring: U64,
}

/// The times blocked, preempted and unknown, in this order.
pub type RunSplit = [U64; 3];

/// One function's sums.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct RunFunction {
    /// Its id.
    pub function: U32,
    /// How many buckets it has.
    pub buckets: U32,
    /// Its calls that were recorded, inferred, open, unwound and switched off.
    pub calls: [U64; 5],
    /// Its calls that include the time after a tail call, and its callees' calls that do.
    pub jumps: [U64; 2],
    /// Its time, callees included.
    pub total: U64,
    /// Its time outside its callees.
    pub own: U64,
    /// Its shortest and its longest whole call.
    pub extremes: [U64; 2],
    /// The waits within `total`.
    pub split: RunSplit,
    /// Those within `own`.
    pub own_split: RunSplit,
}

/// One distinct stack.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct RunNode {
    /// The index of its caller's node plus 1, which is an earlier one. Zero for a root.
    pub parent: U32,
    /// The id of its innermost function.
    pub function: U32,
    /// Its calls that were recorded, that were inferred, and that include the time after a tail call.
    pub calls: [U64; 3],
    /// Its time outside the nodes under it.
    pub own: U64,
    /// The waits within that.
    pub own_split: RunSplit,
}

/// The payload of a [`FORKED`](crate::record::MetaKind::FORKED) record: where the thread that forked stood.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct ForkPoint {
    /// The sequence number of its buffer.
    pub sequence: U32,
    /// The length of that.
    pub len: U32,
}

/// The payload of a [`USAGE`](crate::record::MetaKind::USAGE) record.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Usage {
    /// When the call began, in ticks.
    pub start: U64,
    /// The nanoseconds for which it was blocked.
    pub blocked: U64,
    /// Those for which it was preempted.
    pub preempted: U64,
    /// Those for which it was one or the other.
    pub unknown: U64,
    /// Its page faults that needed no disk.
    pub minor_faults: U32,
    /// Those that did.
    pub major_faults: U32,
}

const _: () = {
    assert!(size_of::<Rewritten>() == 32 && size_of::<Wait>() == 24);
    assert!(
        size_of::<Lives>() == 16 && size_of::<ThreadLife>() == 64 && size_of::<ProcessLife>() == 24
    );
    assert!(size_of::<Callers>() == 24 && size_of::<Caller>() == 32);
    assert!(
        size_of::<Run>() == 56 && size_of::<RunFunction>() == 144 && size_of::<RunNode>() == 64
    );
    assert!(size_of::<ForkPoint>() == 8 && size_of::<Usage>() == 40);
};
