//! The bytes of logs: fdr's own in [`native`], and XRay's in [`xray`].
//!
//! This layer finds blocks and hands out their words. It pairs no exit with an entry and knows no time
//! but ticks. Nothing is allocated for a length that the file cannot back.

mod files;
mod native;
pub(crate) mod words;
pub mod write;
mod xray;

pub(crate) use files::{Files, Scratch, starts_as_log};
pub(crate) use native::{BlockRef, BufferRef, Codec, RawLog};
pub(crate) use xray::START_EVENT;
