//! Carries the recording into a program that is started with an environment of its own.
//!
//! Only an instrumented program gets our variables, and libfdr takes them out again before it can
//! look. Any other sees exactly what its parent gave it, and the log says that the trail ends there.

pub mod child;
pub mod inherited;
pub mod list;
pub mod notice;
pub mod target;
