//! What `fdr attach` and libfdr say to each other.
//!
//! `fdr attach` starts a thread in the program, the *agent*, traces it, and has it call libfdr with an
//! [`Order`]. Meanwhile the agent can ask a [`Question`], by a harmless system call that its tracer sees. If the
//! tracer has died, the question stays unanswered.
//!
//! libfdr stays in a program for good, and a later release may attach to it, so nothing here may change.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The word of libfdr that holds the address of the function that takes an order, once that may be called.
pub const ENTRY: &str = "fdr_attach_v1";
/// The code of libfdr in which a thread finishes a write that a stop has cut short. It makes a system call,
/// with a [`Finishing`] at the stack pointer.
pub const FINISHER: &str = "fdr_finish_write_v1";
/// A section of one byte that only libfdr has.
pub const LIBFDR_SECTION: &str = "fdr_library";
/// What `fdr attach` sets that byte to, in the copy that it loads.
pub const LOADED_LATE: u8 = 2;
/// The first argument of a `getpid` whose second is the address of a question.
pub const ASKING: u64 = u64::from_le_bytes(*b"fdr asks");

/// What the agent is to do, and how that went.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Order {
    /// [`Order::ANALYSE`], [`Order::BEGIN`] or [`Order::LEAVE`].
    pub kind: u32,
    /// A socket at which the log's descriptor waits, or -1.
    pub socket: i32,
    /// Whether the program's seccomp filter lets it trace its own threads.
    pub may_trace: u32,
    /// Zero until the agent has put [`Order::DONE`] or [`Order::FAILED`] here.
    pub outcome: u32,
    /// What the order is about, and then why it has failed. It is padded with zeros.
    pub text: [u8; Order::TEXT_LEN],
}

impl Order {
    /// Enough for a path and three numbers.
    pub const TEXT_LEN: usize = 4352;

    /// Plan the detours that the options in the text ask for, and change nothing.
    pub const ANALYSE: u32 = 1;
    /// Join the log that the text leads to, as a value of `FDR_LOG`, and turn the functions on.
    pub const BEGIN: u32 = 2;
    /// Put all code back as it was, and let go of the log.
    pub const LEAVE: u32 = 3;

    /// The order has been carried out.
    pub const DONE: u32 = 1;
    /// It has not, or not in whole.
    pub const FAILED: u32 = 2;
}

/// What the agent asks of its tracer.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Question {
    /// [`Question::STOP`] or [`Question::GO_ON`].
    pub kind: u32,
    /// Set by the tracer, last of all, if it has done as asked.
    pub is_granted: u32,
    /// The address of the [`Place`]s.
    pub places: u64,
    /// How many of them there is room for.
    pub room: u64,
    /// How many the tracer has filled in. It is set before any thread is put into its pen.
    pub count: u64,
}

impl Question {
    /// Stop the other threads, list the places at which they will go on, and put each into its pen.
    pub const STOP: u32 = 1;
    /// Let them go on, each at the instruction that its place has now.
    pub const GO_ON: u32 = 2;
}

/// Where a stopped thread will go on, at once or when a signal handler returns.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Place {
    /// The address of the instruction.
    pub next_instruction: u64,
    /// Where a signal frame has that. Zero for the thread itself.
    pub field: u64,
    /// The thread's, in the place of the thread itself.
    pub thread_pointer: u64,
    /// Set if the thread was asleep in a system call.
    pub is_waiting: u64,
    /// Code that holds the thread up if the tracer dies, since the kernel then lets it run. The agent sets it.
    pub pen: u64,
    /// Where the pen leads: to itself until the agent opens it.
    pub way_out: u64,
}

/// What the [`FINISHER`] needs to make two writes look like one.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Finishing {
    /// The bytes that have been written so far.
    pub done: u64,
    /// The second and the third argument of the program's call.
    pub arguments: [u64; 2],
    /// Where that returns to.
    pub next_instruction: u64,
    /// With this stack pointer.
    pub stack_pointer: u64,
}
