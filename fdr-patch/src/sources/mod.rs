//! The kinds of site that libfdr finds in a loaded object, each as a source of functions.
//!
//! A kind implements [`Sites`], and [`Instrumented`] does what they have in common. The host owns them,
//! and calls them under its lock. Nothing here knows how an object was found.

mod debug_file;
mod describe;
pub mod detours;
pub mod events;
pub mod hooks;
mod instrumented;
pub mod lines;
pub mod sleds;

pub use self::describe::has_writer;
pub use self::instrumented::{Instrumented, Sites};
