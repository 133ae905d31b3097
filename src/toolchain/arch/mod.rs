//! All that the toolchain knows of CPUs. A CPU is a folder with the items of [`x86_64`].
//!
//! The command may run on any CPU, since it also reads logs, but it builds only for one that libfdr
//! supports.

mod x86_64;

pub use self::x86_64::{GCC_HOOK_FLAGS, MODE_FLAGS, PREDEFINED_MACROS, RUST_ARCH, sleds};
