//! All that attaching knows of the CPU, and of the kernel's and the C library's conventions for it.

mod x86_64;

pub use self::x86_64::*;
