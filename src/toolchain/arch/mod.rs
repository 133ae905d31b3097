//! All that the toolchain knows of CPUs.

mod x86_64;

pub use self::x86_64::sleds;
