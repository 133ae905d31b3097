//! Stands in for the runtime of LLVM's XRay, in programs linked with `fdr cc --xray`.
//!
//! ```text
//! api, start
//!   builtin -> trace (one fdr recording) -> translate -> logs (XRay's formats)
//!   modes      the register of modes
//!   dispatch   calls the program's handlers
//!   patching   what the program has asked to be patched
//!   routing    what that makes of each sled
//!   handlers, objects
//! ```
//!
//! `xray-fdr` and `xray-basic` are fdr recordings, so a patched sled takes the recorder's fast path.
//! Only while the program has a handler of its own are sleds diverted to [`dispatch`].
//!
//! In any other program there is no [`extension`], and the layer does nothing.

mod api;
mod builtin;
mod dispatch;
mod file;
mod handlers;
mod logs;
mod modes;
mod objects;
mod options;
mod patching;
mod program;
mod report;
mod routing;
mod start;
mod trace;
mod translate;

pub use self::start::extension;
