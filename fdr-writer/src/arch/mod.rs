//! All that the recorder knows of the CPU. Each port is a folder with the same exports, named as
//! `target_arch` names it, and the build script turns the recorder on where there is one.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
