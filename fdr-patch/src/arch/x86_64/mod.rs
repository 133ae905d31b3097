//! x86-64.

mod bytes;

// These read a file, with the file's own addresses.
pub mod code;
pub mod detour;
mod entry;
pub mod hooked;
pub mod plan;
pub mod reach;
pub mod step;
mod target;

// These write and run in a process.
#[cfg(libfdr)]
pub mod convention;
#[cfg(libfdr)]
pub mod coroutine;
#[cfg(libfdr)]
pub mod detour_site;
#[cfg(libfdr)]
mod event;
#[cfg(libfdr)]
mod finisher;
#[cfg(libfdr)]
pub mod pen;
#[cfg(libfdr)]
pub mod shims;
#[cfg(libfdr)]
pub mod site;
#[cfg(libfdr)]
mod sled;
#[cfg(libfdr)]
pub mod stub;
#[cfg(recorder)]
pub mod thread;
#[cfg(libfdr)]
pub mod trampolines;

pub use self::target::*;
