//! The interface between the copies of this crate in one process.
//!
//! A Rust program holds one copy, and libfdr, preloaded by `fdr record`, holds another. To give one
//! call tree, only one copy may run the recorder: the *host*. libfdr exports its [`Runtime`] as
//! `fdr_runtime_v1`, and a copy that finds that symbol uses it. Without libfdr, the first copy to start
//! the recording that the environment asks for hosts those that are loaded later. Any other is its own host.
//!
//! The copies may come from different compilers and releases, so everything here is `repr(C)`, no
//! allocation crosses it, and nothing in it may change. What a release adds is a table of its own, as
//! [`TaskRuntime`] is, which a copy may find or not.

#![cfg_attr(not(recorder), allow(dead_code))]

use std::ffi::c_void;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use fdr_core::record::{CallKind, TaskEnd};

/// A borrowed run of bytes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Bytes<'a> {
    start: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: this is a `&[u8]` with a fixed layout.
unsafe impl Sync for Bytes<'_> {}

impl<'a> Bytes<'a> {
    /// Borrows `bytes`.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Bytes { start: bytes.as_ptr(), len: bytes.len(), borrow: PhantomData }
    }

    /// The bytes.
    pub fn get(self) -> &'a [u8] {
        // SAFETY: `new` took these two from a slice that lives for `'a`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// A function with `#[instrument]`, or a `scope!`.
#[derive(Debug)]
#[repr(C)]
pub struct MacroFunction {
    /// The site word: zero while the function is off. The host stores it.
    pub word: AtomicU32,
    /// The same, but zero also while exits are of no interest, as in `count` mode.
    pub exit_word: AtomicU32,
    /// Flags of [`fdr_core::table::Function`].
    pub flags: u32,
    /// The line of the source.
    pub line: u32,
    /// Gives the name.
    pub name: extern "C" fn() -> Bytes<'static>,
    /// The source file.
    pub file: Bytes<'static>,
    /// The names of the recorded arguments, separated by commas.
    pub arguments: Bytes<'static>,
    /// A longer call triggers a snapshot. Zero for none.
    pub slow_nanos: u64,
}

/// The code that macro functions call, by the convention of `arch::call_hook`. The host stores both before it
/// turns one on.
#[derive(Debug)]
#[repr(C)]
pub struct Hooks {
    /// Counts and records an entry.
    pub entry: AtomicPtr<c_void>,
    /// Records an exit.
    pub exit: AtomicPtr<c_void>,
}

/// An entry or an exit that needs more than the hooks can do.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Call<'a> {
    /// The site word.
    pub word: u32,
    /// A [`CallKind`], with [`Call::COUNTED`] and [`Call::POLL`].
    pub what: u32,
    /// The stack pointer of the function.
    pub stack: u64,
    /// Whole metadata records to follow the call record, at most 256 bytes.
    pub extra: Bytes<'a>,
}

impl Call<'_> {
    /// The entry must not add to the function's counter.
    pub const COUNTED: u32 = 4;
    /// This is a poll of a task, whose [`Runtime::end_task`] is what a slow trigger measures.
    pub const POLL: u32 = 8;
    /// For a [`TaskRuntime`]: it is a span, which threads may enter at once and leave in any order.
    pub const SPAN: u32 = 16;
    /// Likewise: it is the work that a function does before it makes its future, and counts as no poll.
    pub const PRELUDE: u32 = 32;

    /// The kind in a value of `what`.
    #[inline]
    pub fn kind(what: u32) -> CallKind {
        match what & 3 {
            0 => CallKind::Entry,
            1 => CallKind::Tail,
            _ => CallKind::Exit,
        }
    }
}

/// A writer on the other side of the interface.
#[repr(C)]
pub struct Writer<'a> {
    context: *mut c_void,
    write: unsafe extern "C" fn(*mut c_void, Bytes<'_>) -> bool,
    borrow: PhantomData<&'a mut ()>,
}

impl Writer<'_> {
    /// Lends `writer` to `user`. An error of the writer comes back as it is, and its panic goes on.
    pub(crate) fn lend<T>(
        writer: &mut dyn Write,
        user: impl FnOnce(Writer<'_>) -> T,
    ) -> io::Result<T> {
        type Lent<'w> = (&'w mut dyn Write, std::thread::Result<io::Result<()>>);
        unsafe extern "C" fn write(context: *mut c_void, bytes: Bytes<'_>) -> bool {
            // SAFETY: `context` is the `lent` below, which the `Writer` borrows exclusively.
            let (writer, outcome) = unsafe { &mut *context.cast::<Lent<'_>>() };
            if matches!(outcome, Ok(Ok(()))) {
                *outcome = catch_unwind(AssertUnwindSafe(|| writer.write_all(bytes.get())));
            }
            matches!(outcome, Ok(Ok(())))
        }
        let mut lent: Lent<'_> = (writer, Ok(Ok(())));
        let value = user(Writer { context: (&raw mut lent).cast(), write, borrow: PhantomData });
        let (_, outcome) = lent;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(value)
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: `lend` paired the function with its context.
        let written = unsafe { (self.write)(self.context, Bytes::new(bytes)) };
        written.then_some(bytes.len()).ok_or_else(|| io::Error::other("the writer failed"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Which recording a request is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub u64);

impl Handle {
    /// Whichever is running.
    pub const RUNNING: Handle = Handle(0);
}

/// What a snapshot holds of a recording.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Selection {
    /// Nothing from before this reading of the clock.
    pub since_ticks: u64,
    /// Unless zero, nothing older than this.
    pub last_nanos: u64,
    /// Only the calling thread.
    pub this_thread: bool,
}

/// What a copy asks of the host, off the recording path.
#[repr(C, u32)]
pub enum Request<'a> {
    /// Adds an object's macro functions, and starts recording if the environment says so.
    AddFunctions(&'static Hooks, *const MacroFunction, usize),
    /// Forgets those that were added with these hooks, before their library is unloaded.
    RemoveFunctions(&'static Hooks),
    /// Starts a recording with these options. Answers its handle.
    Init(Bytes<'a>),
    /// Stops recording.
    Finalize(Handle),
    /// Ends the recording, writing it out unless that was done, and frees the handle.
    Close(Handle),
    /// Writes the log to its output.
    Dump(Handle),
    /// Writes part or all of the log to a path.
    Save(Handle, Selection, Bytes<'a>),
    /// Writes part or all of the log to a writer.
    Write(Handle, Selection, Writer<'a>),
    /// Replies with the output's path, if it has one.
    Path,
    /// Changes the output.
    SetOutput(Bytes<'a>),
    /// Expands the output's pattern anew.
    Reset,
    /// Clears counters and records.
    Clear,
    /// Answers [`Request::RECORDING`], [`Request::CONTINUOUS`] and [`Request::ON_PANIC`].
    Status,
    /// Turns the functions that match a glob on or off. Answers their number.
    Switch(Bytes<'a>, bool),
    /// Turns the function at an address on or off.
    SwitchAt(usize, bool),
    /// Looks for objects that were loaded or unloaded.
    Rescan,
}

impl Request<'_> {
    /// A recording is running.
    pub const RECORDING: u64 = 1;
    /// It goes straight into its file.
    pub const CONTINUOUS: u64 = 2;
    /// A panic triggers a snapshot.
    pub const ON_PANIC: u64 = 4;
}

/// The outcome of a request.
#[repr(C)]
pub struct Answer {
    /// Zero, or an [`ErrorKind`](crate::ErrorKind) whose message is in the reply.
    pub error: u32,
    /// What the request says.
    pub value: u64,
}

/// The host's functions. All but `request` are on the recording path: they never lock, allocate,
/// panic or change `errno`, and they do nothing while no recording runs.
#[repr(C)]
pub struct Runtime {
    /// Records an entry or an exit. Gives its ticks, or zero in `count` mode or if the function is off.
    pub call: extern "C" fn(&Call<'_>) -> u64,
    /// Records a custom event, given an Event record's value and its bytes.
    pub event: extern "C" fn(u64, Bytes<'_>),
    /// Gives a task number that is unique in the recording.
    pub new_task: extern "C" fn() -> u64,
    /// Records the end of a task, given its site word and its number. Fills in the function.
    pub end_task: extern "C" fn(u32, u64, &TaskEnd),
    /// Names the calling thread.
    pub name_thread: extern "C" fn(Bytes<'_>),
    /// Says that the calling thread has panicked.
    pub panicked: extern "C" fn(),
    /// Reads the recording's clock. Zero in `count` mode.
    pub now: extern "C" fn() -> u64,
    /// Serves a request, and writes its reply or its error message.
    pub request: unsafe extern "C" fn(&mut Request<'_>, Writer<'_>) -> Answer,
}

/// What the host remembers of one async call, in words that only it knows. It starts as zeros, and may move
/// between two polls.
#[derive(Debug, Default)]
#[repr(C)]
pub struct TaskState(pub [AtomicU64; 10]);

/// The async call that was being polled at some moment, in the host's terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Origin(pub u64);

/// The outcome of a poll that leaves its call unfinished. The others are those of a [`TaskEnd`], and the next.
pub const PENDING: u32 = u32::MAX;
/// The call goes on where its polls cannot be seen.
pub const UNTIMED: u32 = u32::MAX - 1;

/// A span or an event of `tracing`, which becomes known only when the program reaches it.
#[derive(Debug)]
#[repr(C)]
pub struct Callsite {
    /// The site word: zero while it is off. The host stores it.
    pub word: AtomicU32,
    /// The same, but zero also in `count` mode.
    pub timed_word: AtomicU32,
    /// Flags of [`fdr_core::table::Function`].
    pub flags: u32,
    /// The line of the source.
    pub line: u32,
    /// The name.
    pub name: Bytes<'static>,
    /// The source file.
    pub file: Bytes<'static>,
    /// The names of the recorded fields, separated by commas.
    pub arguments: Bytes<'static>,
}

/// The host's functions for async calls and spans, which libfdr exports as `fdr_task_runtime_v1`. All but
/// `add_callsite` are on the recording path.
///
/// The `extra` of their calls is whole records of at most 2 KiB.
#[repr(C)]
pub struct TaskRuntime {
    /// Gives the call that the thread is polling.
    pub origin: extern "C" fn() -> Origin,
    /// The same for a call that it need not be polling.
    pub origin_of: extern "C" fn(&TaskState) -> Origin,
    /// Records the entry of a poll, given where the call was made. [`Call::COUNTED`] says that it has had polls
    /// that the host was not told of. From then on it must be told of each, and of the call's end.
    pub begin_poll: extern "C" fn(&TaskState, &Call<'_>, Origin),
    /// Records the exit of a poll, with its outcome.
    pub end_poll: extern "C" fn(&TaskState, &Call<'_>, u32),
    /// Records that a call has ended outside a poll: now or, for a span, with its last.
    pub end_call: extern "C" fn(&TaskState, &Call<'_>, u32),
    /// Says that what the thread polls from now on was spawned at an origin, or that it no longer is.
    pub set_spawner: extern "C" fn(Origin, bool),
    /// Records a custom event of the callsite with this word.
    pub event: extern "C" fn(u32, Bytes<'_>),
    /// Counts a call of the function with this word that cannot be recorded.
    pub lose_call: extern "C" fn(u32),
    /// Adds a callsite, until `Request::RemoveFunctions` comes with these hooks. It starts recording if the
    /// environment says so.
    pub add_callsite: extern "C" fn(&'static Hooks, &'static Callsite),
}
