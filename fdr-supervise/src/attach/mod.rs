//! `fdr attach`: records a process that is running, and leaves it as it was.
//!
//! All work inside the process is done on an *errand*. That borrows one of the program's threads, at a moment
//! at which it may call `pthread_create`, to start the *agent*. The agent loads libfdr, carries out orders
//! and ends. Between errands the process has no thread of ours and no tracer.
//!
//! Whenever this process dies, the program can go on: a thread that runs code for us has a signal frame to
//! return through. The files import each other in this order:
//!
//! | File | Job |
//! |---|---|
//! | `run`, `shelter` | The command from start to end, in a process that outlives the user's. |
//! | `recordings` | Which processes have which log, and their release. |
//! | `errand`, `agent`, `pause`, `stacks` | An errand, and what is done on it. |
//! | `moment`, `room`, `seccomp`, `borrowed` | Whether a thread may run code for us, and having it do so. |
//! | `stop`, `stopwatch`, `timeouts`, `transfers` | Stopping a thread so that its system call goes on. |
//! | `unwind` | A thread's frames. |
//! | `target`, `refusals`, `object` | What is loaded in the process, and why it cannot be attached to. |
//! | `tracee`, `arch` | `ptrace` and the CPU. |

mod agent;
mod arch;
mod borrowed;
mod errand;
mod moment;
mod object;
mod pause;
mod recordings;
mod refusals;
mod room;
mod run;
mod seccomp;
mod shelter;
mod stacks;
mod stop;
mod stopwatch;
mod target;
mod timeouts;
mod tracee;
mod transfers;
mod unwind;

pub use self::run::{Attaching, attach};
