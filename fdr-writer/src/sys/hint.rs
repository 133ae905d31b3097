//! Hints for the compiler.

/// Says that the path that it is on is rare.
#[cold]
#[inline(always)]
pub fn cold_path() {}
