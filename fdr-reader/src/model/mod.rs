//! What a log says, as plain data: recordings, threads, functions, frames and calls.
//!
//! Most of these types are public. None of them reads a file or decodes a buffer.

mod call;
mod caveat;
mod coarse;
mod counted;
mod frame;
mod function;
mod options;
mod pending;
mod recording;
mod sources;
mod status;
mod thread;
mod unwound;
mod value;
mod wait;
mod watched;

pub use call::{Call, Ending, Event, Outcome, Slice, Task};
pub use caveat::{Caveat, CaveatKind};
pub use coarse::{CoarseClock, Timing};
pub(crate) use counted::{Compiler, Counted, CountedFunction, CountedObject, CountedUnit};
pub(crate) use frame::{Caller, Earlier, Entry};
pub use frame::{Frame, Poll};
pub use function::{Function, FunctionIndex, Location, Object, ObjectKind};
pub use options::{Options, Progress};
pub(crate) use pending::Listed;
pub use pending::{AsyncCall, PendingCall};
pub use recording::{Missing, Recording, Switch, SwitchCause, Trigger, TriggerCause};
pub use sources::{
    CoverageOptions, LineCount, LineTotals, SourceCoverage, SourceFile, SourceFunction,
};
pub use status::{CoverageTotals, Status};
pub use thread::Thread;
pub use unwound::{UnwoundFrame, UnwoundStack};
pub use value::{Argument, Value};
pub(crate) use wait::Schedule;
pub use wait::{Split, Time, Wait, WaitKind};
pub(crate) use watched::{Callers, Life, Watched};
pub use watched::{Fate, Faults, ProcessEnd};
