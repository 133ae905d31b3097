//! The *watcher*: a thread of the supervisor that reads each buffer before the ring recycles it, follows the
//! threads' context switches, and keeps what it learns in the log. No recorded thread waits for it.

mod blocks;
mod events;
mod fates;
mod perf;
mod scan;
mod tasks;
mod thread;
mod threads;
mod watcher;

pub use thread::Watching;
pub use watcher::Watcher;
