//! Macro functions: `#[instrument]` and `scope!`, and all that they expand to.
//!
//! Each has a static [`MacroFunction`](crate::abi::MacroFunction). A `Frame` records a plain call, and a
//! `Task` an async one. Where nothing can be recorded, the macros add no code and none of that is built.
//! `spans` is the same for `fdr-tracing`.

#[cfg(all(recorder, feature = "instrument"))]
mod arguments;
#[cfg(all(recorder, feature = "instrument"))]
pub mod expansion;
#[cfg(all(recorder, feature = "instrument"))]
mod frame;
pub mod linked;
#[cfg(recorder)]
pub mod spans;
#[cfg(all(recorder, feature = "instrument"))]
mod task;
#[cfg(recorder)]
mod values;

#[cfg(not(feature = "instrument"))]
pub use fdr_macros::as_written as instrument;
#[cfg(all(not(recorder), feature = "instrument"))]
pub use fdr_macros::checked as instrument;
#[cfg(all(recorder, feature = "instrument"))]
pub use fdr_macros::instrument;

/// Records the rest of the enclosing block as a call named `name`, which is a constant string.
///
/// ```
/// fn load(text: &str) -> Vec<&str> {
///     let mut lines: Vec<_> = text.lines().collect();
///     {
///         fdr_writer::scope!("load: sort");
///         lines.sort_unstable();
///     }
///     lines
/// }
/// # assert_eq!(load("b\na"), ["a", "b"]);
/// ```
///
/// A scope must end before the next `.await`. A future that holds one across it is not `Send`.
#[macro_export]
macro_rules! scope {
    ($name:expr $(,)?) => {
        $crate::__scope!($name);
    };
}

#[cfg(not(all(recorder, feature = "instrument")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __scope {
    ($name:expr) => {
        let _: &::core::primitive::str = const { $name };
    };
}
