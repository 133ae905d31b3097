//! The recorder inside a recorded process.
//!
//! ```text
//! source (macro site, sled) -> site word -> arch -> call -> thread -> log
//! ```
//!
//! The [`host`] owns the [`sources`] and starts and ends [`session`]s, under a lock. The recording
//! path takes no lock: it pays the session a [`visit`], and where it has to turn
//! functions on or off it tries the lock and otherwise leaves that to a later event.

pub mod budget;
pub mod member;
pub mod record;
pub mod sharing;
pub mod sources;
pub mod state;
pub mod thread;
mod triggers;
pub mod visit;

use crate::abi::Runtime;

/// The *site word*, which a source hands in with each event. Zero means that the function is off.
///
/// With only an id in it, the machine code serves the event alone. Any other bit makes the word too
/// large for the thread's gate, and so sends the event down a slower path.
pub mod word {
    use fdr_core::FunctionId;

    /// The function's id.
    pub const ID: u32 = FunctionId::MAX.0;
    /// Record the first argument with the entry.
    pub const ARGUMENT: u32 = 1 << 22;
    /// Record nothing, but notice a command from outside.
    pub const PAUSED: u32 = 1 << 23;
    /// From this bit up, the number of the function's trigger.
    pub(crate) const WATCH_SHIFT: u32 = 24;
    /// Ignore the event. A sled that is being rewritten has this bit.
    pub const INVALID: u32 = 1 << 31;
    /// With both of these bits the event goes to the [diversion](crate::__internal::divert), and the
    /// id is whatever that function makes of it.
    pub const DIVERTED: u32 = INVALID | 1 << 30;
}

/// This copy's functions.
pub static RUNTIME: Runtime = Runtime {
    call: record::record,
    event: record::event,
    new_task: record::new_task,
    end_task: record::end_task,
    name_thread: record::name_thread,
    panicked: record::panicked,
    now: record::now,
    request: crate::host::requests::serve,
};
