//! The one place where logs of other formats come in.
//!
//! A decoder turns its format into a closed fdr log with a [`LogWriter`](crate::write::LogWriter), in
//! a temporary file ([`Source::spooled`]). Everything after that is shared. A format without stack
//! pointers writes 0 for them, in an object of kind `HOOKS`: exits then match by function alone.
//! Without a Counters block, calls are counted from the records.

use crate::file::Source;
use crate::{Options, Result};

/// A foreign format.
struct Decoder {
    /// Whether a file with these first eight bytes is of this format.
    recognizes: fn(&[u8]) -> bool,
    decode: fn(&Source, &Options) -> Result<Source>,
}

const DECODERS: &[Decoder] = &[];

/// Whether some decoder takes a file that starts so.
pub(crate) fn recognizes(start: &[u8]) -> bool {
    DECODERS.iter().any(|decoder| (decoder.recognizes)(start))
}

/// Gives `source` as an fdr log if a decoder takes it, and otherwise as it is.
pub(crate) fn to_native(source: Source, options: &Options) -> Result<Source> {
    let start: [u8; 8] = source.padded(0)?;
    match DECODERS.iter().find(|decoder| (decoder.recognizes)(&start)) {
        Some(decoder) => (decoder.decode)(&source, options),
        None => Ok(source),
    }
}
