//! The functions of the C library and of the unwinder that libfdr stands in front of.
//!
//! Each does what the next definition does, from wherever that may be called: a signal handler, the child
//! of a `vfork`, a small stack. So none looks anything up once [`prepare`] has run.

mod clone;
mod dlclose;
mod exec;
mod exports;
mod mprotect;
mod next;
pub mod slots;
mod tables;
pub mod unwinder;

/// Finds the next definitions. For a constructor.
pub fn prepare() {
    clone::prepare();
    dlclose::prepare();
    exec::prepare();
    mprotect::prepare();
}
