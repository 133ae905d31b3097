//! Function names as people read them, and the globs that select them.

mod glob;
mod origin;
mod path;
mod symbol;

pub use glob::Glob;
#[doc(hidden)]
pub use origin::Candidate;
#[doc(hidden)]
pub use path::plain_path;
#[cfg(feature = "demangle")]
pub use symbol::demangle;
pub use symbol::is_rust;
