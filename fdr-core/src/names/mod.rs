//! Function names as people read them, and the globs that select them.

mod coroutine;
mod glob;
mod origin;
mod path;
mod symbol;

#[doc(hidden)]
pub use coroutine::{around_closure, name_coroutine};
pub use glob::Glob;
#[doc(hidden)]
pub use origin::Candidate;
#[doc(hidden)]
pub use path::plain_path;
#[cfg(feature = "demangle")]
pub use symbol::demangle;
pub use symbol::is_rust;
