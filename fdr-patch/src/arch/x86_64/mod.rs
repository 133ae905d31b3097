//! x86-64.

// These read a file, with the file's own addresses.
mod code;
mod entry;
pub mod hooked;
pub mod plan;
pub mod reach;
mod target;

// These write and run in a process.
#[cfg(libfdr)]
mod bytes;
#[cfg(libfdr)]
mod event;
#[cfg(libfdr)]
pub mod shims;
#[cfg(libfdr)]
pub mod site;
#[cfg(libfdr)]
mod sled;
#[cfg(libfdr)]
pub mod stub;
#[cfg(libfdr)]
pub mod trampolines;

pub use self::target::*;
