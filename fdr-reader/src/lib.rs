//! Reads fdr logs into calls, counters, coverage and profiles.
//!
//! Open a [`Log`], from one file or many, live or closed, whole or damaged. Then query it, or
//! [`walk`](Log::walk) over every call. Memory does not grow with the number of events.
//!
//! ```no_run
//! use fdr_reader::{Log, Step};
//!
//! let log = Log::open("run.fdr")?;
//! for caveat in log.caveats() {
//!     eprintln!("{caveat}");
//! }
//!
//! for row in log.profile()?.functions {
//!     let function = log.function(row.function);
//!     println!("{}: {} calls, {} ns", function.name(), function.calls(), row.self_time.0);
//! }
//!
//! log.walk(|thread, step| {
//!     if let Step::Call(call) = step {
//!         let name = log.label(call.frame.function());
//!         let depth = call.callers.len();
//!         println!("{} {name} at depth {depth}: {} ns", thread.tid, call.duration().0);
//!     }
//!     Ok(())
//! })?;
//! # Ok::<(), fdr_reader::Error>(())
//! ```

mod clock;
mod diff;
mod error;
pub mod export;
#[doc(hidden)]
pub mod fold;
mod format;
mod index;
mod io;
mod lines;
mod log;
mod model;
mod open;
mod query;
mod stack;
mod symbols;
pub mod text;
#[doc(hidden)]
pub mod view;

pub use fdr_core::header::Mode;
pub use fdr_core::names::Glob;
pub use fdr_core::{Nanos, Reason};

pub use diff::{Change, Figures, Metric, diff};
pub use error::{Error, Result};
pub use format::write;
pub use lines::files::CounterFiles;
pub use log::Log;
pub use model::{
    Argument, AsyncCall, Call, Caveat, CaveatKind, CoarseClock, CoverageOptions, CoverageTotals,
    Ending, Event, Fate, Faults, Frame, Function, FunctionIndex, LineCount, LineTotals, Location,
    Missing, Object, ObjectKind, Options, Outcome, PendingCall, Poll, ProcessEnd, Progress,
    Recording, Slice, SourceCoverage, SourceFile, SourceFunction, Split, Status, Switch,
    SwitchCause, Task, Thread, Time, Timing, Trigger, TriggerCause, UnwoundFrame, UnwoundStack,
    Value, Wait, WaitKind,
};
pub use query::awaits::{AwaitPlace, Awaits, Gap, Related};
pub use query::coverage::{Coverage, FileCoverage, FunctionCoverage};
pub use query::explain::{Cause, Explanation, Meanwhile};
pub use query::merge::Compression;
pub use query::neighbours::{Edge, Neighbours};
pub use query::off::OffFunction;
pub use query::outline::{Item, Line};
pub use query::profile::{Durations, FunctionProfile, Profile, Quantile, Tasks};
pub use query::slowest::SlowCall;
pub use query::tail::Tail;
pub use query::tree::{CallTree, Node};
pub use query::walk::Step;
pub use symbols::Locations;
