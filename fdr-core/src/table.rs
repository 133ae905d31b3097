//! The blocks that explain a recording: programs, functions, counters and what happened to them.
//!
//! Each layout here follows a [`BlockHeader`](crate::block::BlockHeader). A [`Span`] counts from the
//! start of that layout, the block's body.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::header::Totals;

/// A run of bytes in a block's body.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Span {
    /// Where it starts.
    pub offset: U32,
    /// Its length.
    pub len: U32,
}

impl Span {
    /// Appends `bytes` to `body`, which must stay under 4 GiB, and says where they went.
    pub fn append(body: &mut Vec<u8>, bytes: &[u8]) -> Span {
        let span = Span { offset: (body.len() as u32).into(), len: (bytes.len() as u32).into() };
        body.extend_from_slice(bytes);
        span
    }

    /// The bytes, unless they lie outside `body`.
    pub fn of(self, body: &[u8]) -> Option<&[u8]> {
        body.get(self.offset.get() as usize..)?.get(..self.len.get() as usize)
    }
}

/// An executable that some process of the recording ran.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Program {
    /// The number that buffers refer to it by.
    pub number: U32,
    /// The first process that ran it.
    pub pid: U32,
    /// Its absolute path.
    pub path: Span,
}

/// An executable or shared library, or the macro functions in one, followed by its [`Function`]s.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Object {
    /// The id of the first function. The others count up from it.
    pub first_function: U32,
    /// [`Object::SLEDS`], [`Object::MACRO`], [`Object::HOOKS`] or [`Object::DETOURS`].
    pub kind: U32,
    /// The [`Function`] entries.
    pub functions: Span,
    /// The file's absolute path.
    pub path: Span,
    /// Its GNU build id, or nothing.
    pub build_id: Span,
    /// Its size when it was loaded.
    pub file_size: U64,
    /// Its modification time then, in nanoseconds since 1970.
    pub modified: U64,
}

impl Object {
    /// Functions with XRay sleds, in the order of XRay's ids.
    pub const SLEDS: u32 = 0;
    /// Macro functions: those with `#[instrument]`, and scopes.
    pub const MACRO: u32 = 1;
    /// Functions built with `-finstrument-functions`.
    pub const HOOKS: u32 = 2;
    /// Functions of an object that was not instrumented, recorded through detours.
    pub const DETOURS: u32 = 3;
    /// One callsite of `tracing`. Its records' stack pointers say nothing of its callees.
    pub const SPANS: u32 = 4;
}

/// One instrumented function.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Function {
    /// Its address in the object's file, as DWARF has it. Zero for a macro function.
    pub address: U64,
    /// Its symbol, still mangled, or a macro function's path. Empty if the file was stripped.
    pub name: Span,
    /// Its source file, if it is a macro function or an option chooses functions by file.
    pub file: Span,
    /// The names of its recorded arguments, separated by commas.
    pub arguments: Span,
    /// Its line in that file, or zero.
    pub line: U32,
    /// [`Function::ASYNC`] and the other flags. Bits 8 to 15 hold a [`Reason`](crate::Reason), and
    /// bits from 16 up are the writer's own.
    pub flags: U32,
}

impl Function {
    /// Its entries are polls, and its counter counts tasks.
    pub const ASYNC: u32 = 1;
    /// It was off at some time, or may have run before recording began, so its counter is a lower bound.
    pub const INEXACT: u32 = 2;
    /// It is never recorded and is no part of coverage: fdr's own code, or the sled of a macro function.
    pub const HIDDEN: u32 = 4;
    /// It is off in the process that has last switched it.
    pub const OFF: u32 = 8;
    /// It was left off, since the line counters of its object count its calls.
    #[doc(hidden)]
    pub const LEFT_TO_LINES: u32 = 16;
    /// It stands for a site of custom events, which can be turned off like a function and has no calls.
    #[doc(hidden)]
    pub const EVENTS: u32 = 32;
    /// It is the only async block of the function around it, and goes by that function's name.
    #[doc(hidden)]
    pub const ASYNC_BODY: u32 = 64;
    /// Its records have their precise times too, in a recording with a coarse clock.
    #[doc(hidden)]
    pub const PRECISE: u32 = 128;
}

/// Call counts, followed by one `u64` for each function id from 0. The one for id 0 means nothing.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Counters {
    /// Events taken back because their call was shorter than the header's `min_duration`.
    pub filtered_events: U64,
}

/// Functions were turned on or off while the program ran.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Switch {
    /// When. Zero in `count` mode.
    pub ticks: U64,
    /// The process. Those that it forks later inherit the change.
    pub pid: U32,
    /// 1 for on, 0 for off.
    pub on: u8,
    /// [`Switch::BUDGET`], [`Switch::COMMAND`] or [`Switch::PROGRAM`].
    pub cause: u8,
    /// Zero.
    pub reserved: [u8; 2],
    /// The function ids, as `u32`.
    pub functions: Span,
}

impl Switch {
    /// The overhead budget.
    pub const BUDGET: u8 = 0;
    /// `fdr enable` or `fdr disable`.
    pub const COMMAND: u8 = 1;
    /// The program's own call.
    pub const PROGRAM: u8 = 2;
}

/// The start of a Budget block. Each `u64` after it is zero, or has the id of a function that the budget has
/// turned off in its low half, and that of one of its callers in its high half.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Budget {
    /// The time of the latest [`Switch`] whose block has been used again, or zero.
    pub forgotten_until: U64,
}

/// Something that went wrong while recording, in words for the user.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Notice {
    /// The message, in UTF-8.
    pub text: Span,
}

/// The call for which a snapshot was saved.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Trigger {
    /// When the call began.
    pub start: U64,
    /// When the trigger fired.
    pub end: U64,
    /// The function, or zero for a panic.
    pub function: U32,
    /// [`Trigger::SLOW`], [`Trigger::ENTRY`], [`Trigger::PANIC`] or [`Trigger::HANG`].
    pub cause: U32,
    /// The thread's number.
    pub thread: U32,
    /// The process id.
    pub pid: U32,
}

impl Trigger {
    /// The call took longer than its limit.
    pub const SLOW: u32 = 0;
    /// The function was entered.
    pub const ENTRY: u32 = 1;
    /// The thread panicked.
    pub const PANIC: u32 = 2;
    /// The call was still open well past its limit.
    pub const HANG: u32 = 3;
}

/// The calls that a thread had open when `fdr attach` came, followed by its [`StackFrame`]s.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Stack {
    /// When it was unwound.
    pub ticks: U64,
    /// The process id, as the process itself has it.
    pub pid: U32,
    /// The thread id, likewise.
    pub tid: U32,
    /// The thread's name.
    pub name: Span,
    /// The absolute path of the executable.
    pub program: Span,
    /// The [`StackFrame`] entries, the outermost first.
    pub frames: Span,
    /// 1 if the unwinding reached the thread's first function, and otherwise 0.
    pub is_whole: u8,
    /// Zero.
    pub reserved: [u8; 7],
}

/// One call of a [`Stack`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct StackFrame {
    /// The function's address in its object's file. In code without an unwind table, the instruction's.
    pub address: U64,
    /// Its symbol, still mangled. Empty if the file has none for it.
    pub name: Span,
    /// The absolute path of its object. Empty for code outside any, whose address is then the process's.
    pub object: Span,
}

/// The last block of a closed recording. Without it, the log was cut.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct End {
    /// The totals as they stood after the last buffer was copied.
    pub totals: Totals,
    /// The number of buffer blocks written.
    pub buffers: U64,
}

const _: () = {
    assert!(size_of::<Span>() == 8);
    assert!(size_of::<Program>() == 16);
    assert!(size_of::<Object>() == 48);
    assert!(size_of::<Function>() == 40);
    assert!(size_of::<Counters>() == 8);
    assert!(size_of::<Switch>() == 24);
    assert!(size_of::<Budget>() == 8);
    assert!(size_of::<Notice>() == 8);
    assert!(size_of::<Trigger>() == 32);
    assert!(size_of::<Stack>() == 48);
    assert!(size_of::<StackFrame>() == 24);
    assert!(size_of::<End>() == 40);
};
