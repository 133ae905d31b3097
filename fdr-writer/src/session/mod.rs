//! One process's part in a recording, and the recording path in Rust.
//!
//! ```text
//! source -> site word -> arch -> record -> admission -> thread -> log
//! ```
//!
//! The host makes a [`Session`], makes it [current], binds the [`sources`] to it, and later finalizes and
//! frees it, all under its lock. A thread becomes a [member] at its first event, and pays the session a
//! [visit] for each event that comes to Rust. That path takes no lock: where it has to turn functions
//! on or off it tries the host's, by a function that the host has given the session, and otherwise leaves
//! that to a later event. Nothing here knows where the log ends up.

mod admission;
mod append;
mod binding;
mod budget;
mod budgeting;
pub mod current;
mod describing;
mod firing;
pub mod lines;
pub mod member;
pub mod record;
mod sharing;
pub mod signature;
pub mod source;
pub mod sources;
mod stamping;
mod state;
mod switching;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod thread;
pub mod thread_exit;
mod triggers;
mod usage;
mod values;
pub mod visit;

pub use self::binding::Setting;
pub use self::state::Session;
