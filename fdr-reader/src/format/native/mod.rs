//! fdr's own format, as `formats.md` describes it, in its closed and its live layout.

pub(super) mod closed;
mod compress;
pub(super) mod live;
mod raw_log;
mod ring;
mod scanner;

pub(crate) use compress::Codec;
pub(crate) use raw_log::{BlockRef, BufferRef, RawLog};
pub(super) use scanner::Verify;
