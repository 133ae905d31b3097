//! The live log: one mapping that every process of a recording shares. It knows nothing of threads'
//! state, sessions or where the log ends up.
//!
//! ```text
//! | header, Control | queue cells | slot times | seats | ring | tables ... | saved buffers ... |
//! ```
//!
//! Any process may be killed between any two instructions, so nothing here is a lock, and each change
//! becomes visible by one store. Any process may also be buggy, so offsets read from the mapping are
//! checked before use. A [`Log`] owns the mapping, and hands out a view for each of its parts. What
//! the recording path calls says that it is signal-safe.

pub mod backing;
mod budget;
pub mod coarse;
pub mod copy;
pub mod counters;
mod create;
pub mod functions;
pub mod hangs;
pub mod layout;
pub mod lines;
mod live;
mod mailbox;
mod mapped;
mod notices;
pub mod pending;
pub mod rewritten;
mod ring;
mod seats;
mod slots;
mod stream;
pub mod switches;
mod tables;
#[cfg(test)]
mod tests;
pub mod unmatched;
pub mod watch;

pub use self::live::Log;
