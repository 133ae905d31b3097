//! Where a recording lives and where it ends up, and the snapshots and dumps that are saved on the way.
//!
//! Each kind of output has a file. All of this allocates and does I/O, so the recording path never
//! comes here. It knows nothing of threads or sessions, and the supervisor uses it as the host does.

mod descriptor;
pub mod ending;
pub mod file;
pub mod inherit;
mod kind;
mod memory;
mod open;
pub mod pattern;
mod periodic;
mod retention;
pub mod save;
pub mod service;
pub mod socket;
mod triggered;

pub use self::kind::{Opened, Opener, Output};
pub use self::open::{for_dumps, open, supervised};
