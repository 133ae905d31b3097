//! For the C API and XRay's: what a program can say that the Rust API has no word for.

use crate::abi::Request;
pub use crate::abi::{Bytes, Call, Runtime, TaskRuntime};
use crate::api::snapshot::Timestamp;
pub use crate::arch::Registers;
use crate::client::ask;
pub use crate::client::{is_host, runtime};
use crate::error::Error;
pub use crate::host::{RUNTIME, TASK_RUNTIME};
pub use crate::session::record::{divert, slow_path};
use crate::session::thread::Thread;

/// Turns the function at an address on or off.
pub fn switch_at(address: usize, on: bool) -> Result<(), Error> {
    ask(Request::SwitchAt(address, on)).map(drop)
}

/// A timestamp as the C API has it.
pub fn timestamp(ticks: u64) -> Timestamp {
    Timestamp(ticks)
}

/// Runs `clone`, which makes a task that shares the calling thread's TLS and gives its id or less than 1.
pub fn share_tls(clone: impl FnOnce() -> i32) -> i32 {
    Thread::share_tls(clone)
}
