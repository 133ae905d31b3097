//! Reads fdr logs into calls, counters, coverage and profiles.
//!
//! Open a [`Log`], from one file or many, live or closed, whole or damaged. Then ask it for a view, or
//! [`walk`](Log::walk) over every call. Memory does not grow with the number of events.
//!
//! ```no_run
//! use fdr_reader::{Log, Step};
//!
//! let log = Log::open("run.fdr")?;
//! log.caveats().iter().for_each(|caveat| eprintln!("{caveat}"));
//!
//! for row in log.profile()?.functions {
//!     let function = log.function(row.function);
//!     println!("{}: {} calls, {} ns", function.name(), function.calls(), row.self_time.0);
//! }
//!
//! log.walk(|thread, step| {
//!     if let Step::Call(call) = step {
//!         let name = log.label(call.frame.function());
//!         println!("{} {name} at depth {}: {} ns", thread.tid, call.callers.len(), call.duration().0);
//!     }
//!     Ok(())
//! })?;
//! # Ok::<(), fdr_reader::Error>(())
//! ```

mod binary;
mod caveat;
mod clock;
mod coverage;
mod diff;
mod error;
pub mod export;
mod file;
mod function;
mod histogram;
mod log;
mod machine;
mod merge;
mod neighbours;
mod options;
mod outline;
mod pipeline;
mod profile;
mod recording;
mod reduce;
mod replay;
mod rounds;
mod slowest;
mod step;
mod survey;
mod symbols;
mod tables;
mod tail;
pub mod text;
mod thread;
mod tree;
mod walk;
pub mod write;
mod xray;

pub use fdr_core::header::Mode;
pub use fdr_core::names::Glob;
pub use fdr_core::{Nanos, Reason};

pub use caveat::{Caveat, CaveatKind};
pub use coverage::{Coverage, CoverageTotals, FileCoverage, FunctionCoverage, Status};
pub use diff::{Change, Figures, Metric, diff};
pub use error::{Error, Result};
pub use function::{Function, FunctionIndex, Location, Object, ObjectKind};
pub use log::Log;
pub use machine::{Argument, Frame, Poll};
pub use merge::Compression;
pub use neighbours::{Edge, Neighbours};
pub use options::{Options, Progress};
pub use outline::{Item, Line};
pub use profile::{Durations, FunctionProfile, Profile, Tasks};
pub use recording::{Missing, Recording, Switch, SwitchCause, Trigger, TriggerCause};
pub use slowest::SlowCall;
pub use step::{Call, Ending, Event, Outcome, Slice, Task};
pub use symbols::Locations;
pub use tail::Tail;
pub use thread::Thread;
pub use tree::{CallTree, Node};
pub use walk::Step;
