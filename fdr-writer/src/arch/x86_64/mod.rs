//! The machine code of the recording path on x86-64, and Rust's view of it.
//!
//! An event takes the first of three paths that can serve it:
//!
//! 1. A *hook* (macro functions) or a *trampoline* (sleds) counts the call and appends its record.
//! 2. The *general path* also moves the time and stack bases, takes back short calls, and serves threads
//!    without rseq, with shared counters or with a coarse clock that is parked.
//! 3. The *slow path*, a function that a higher layer gives to [`set_slow_path`], does the rest in Rust.
//!
//! The `append` benchmarks measure the first path. x86 keeps stores in order, so the plain store of
//! a buffer's length is a release store.

mod append;
mod cpu;
mod globals;
mod monotonic;
mod registers;
mod tls;
mod trampolines;
mod vectors;

#[cfg(feature = "instrument")]
pub use self::append::call_hook;
pub use self::append::{commit, hooks, rebase_stack, rebase_time};
pub use self::cpu::{FloatingPoint, PAGE, counter, increment, probe_stack, stack_pointer, syscall};
pub use self::globals::{has_invariant_counter, prepare, set_slow_path};
pub use self::monotonic::{VDSO_CLOCK, reads_monotonic, use_vdso_clock};
pub use self::registers::Registers;
pub use self::tls::{append_state, offset as state_offset, seal};
pub use self::vectors::{as_handler, saved_vectors_len, with_vectors_saved};

/// What the patcher's own code for this CPU needs.
pub mod for_patcher {
    pub use super::append::{entry_hook, exit_hook};
    pub use super::globals::{set_handler, use_static_tls};
    pub use super::trampolines::Trampolines;
    pub use super::vectors::call_preserving;
}
