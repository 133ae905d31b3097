//! Linux and the C library, as the recorder uses them. Nothing here knows of logs or sessions.
//!
//! Unless it says otherwise, a function here is safe on the recording path: it allocates nothing, leaves
//! `errno` alone, is no cancellation point, and calls nothing that a program can replace.

mod c_library;
mod call;
pub mod clock;
mod file;
mod hint;
pub mod identity;
pub mod loaded;
pub mod lock;
pub mod mapping;
pub mod memory;
pub mod own_table;
mod process;
mod section;
mod signals;
mod stderr;
pub mod vdso;
pub mod wait;
pub mod worker;

pub use self::c_library::{CancellationDisabled, ProgramState, is_foreign_libc, symbol};
pub use self::call::{call, raw};
pub use self::file::{Descriptor, FileId};
pub use self::hint::cold_path;
pub use self::process::{limit, pid, thread_is_gone, thread_name, tid};
pub use self::section::{Unobserved, critical_section};
pub use self::signals::{SignalsBlocked, lacks_stack, on_alternate_stack, without_io_signals};
pub use self::stderr::{stderr_is_unchanged, warn};
