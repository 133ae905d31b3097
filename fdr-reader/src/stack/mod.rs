//! Turns one thread's records into calls. Every query gets its calls from here, so all agree.
//!
//! Feed a [`Tracker`] a thread's buffers in order, and it tells a [`Visitor`] of each push, pop, call,
//! event and task. A tracker is deterministic and can be cloned between buffers, which is how the work
//! on one thread is split among cores. This layer knows no file, no other thread and no name.
//!
//! A visitor sees pushes and pops strictly nested, in order of time, and only inside a window.

mod bases;
mod boundary;
mod context;
mod fast_path;
mod frames;
mod ids;
mod segment;
mod stacks;
mod summary;
mod suspended;
mod switches;
mod tail_call;
mod tracker;
mod visitor;
mod waits;

pub(crate) use boundary::Boundaries;
pub(crate) use context::{Context, RecordingContext};
pub(crate) use ids::IdInfo;
pub(crate) use summary::{Summarizer, Summary};
pub(crate) use switches::{PATCHING, Switches};
pub(crate) use tracker::Tracker;
pub(crate) use visitor::Visitor;
pub(crate) use waits::Waits;
